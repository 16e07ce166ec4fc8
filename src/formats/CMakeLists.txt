pkg_check_modules(FORMAT_LIBRARIES REQUIRED IMPORTED_TARGET re2 libutf8proc libisal libjpeg libpng snappy zlib minizip)
find_library(GIF gif REQUIRED)
find_library(LEVELDB leveldb REQUIRED)
find_package(nlohmann_json REQUIRED)
find_library(SIMDJSON simdjson REQUIRED)
# Only the headers named *_proto.h, message_file.h and those of trace/ show protobuf; their users link runnel_proto.
runnel_layer(formats PUBLIC runnel_runtime PRIVATE runnel_proto_rpc PkgConfig::FORMAT_LIBRARIES ${LEVELDB}
  ${GIF} ${SIMDJSON} nlohmann_json::nlohmann_json)
