# Runnel in place of the image tensorflow/serving, with the same ports, variables and folder of models. From the
# project's root:
#
#   docker build -f examples/serving/Dockerfile -t runnel-serving .
#   docker run -p 8501:8501 -v "$PWD/examples/digits/model:/models/digits/1" -e MODEL_NAME=digits runnel-serving
#
# This file has not been built or run. Its command line has been, outside a container.

FROM debian:12 AS build
RUN apt-get update && apt-get install -y --no-install-recommends make
COPY . /source
RUN make -C /source deb

FROM debian:12-slim
COPY --from=build /source/build/runnel_*.deb /tmp/
RUN apt-get update && apt-get install -y /tmp/runnel_*.deb && rm -r /tmp/runnel_*.deb /var/lib/apt/lists/* \
 && ln -s /usr/lib/runnel/tf-compat/tensorflow_model_server /usr/bin/
USER 65534:65534
ENV MODEL_BASE_PATH=/models MODEL_NAME=model
EXPOSE 8500 8501
ENTRYPOINT ["sh", "-c", "exec tensorflow_model_server --port=8500 --rest_api_port=8501 --model_name=\"$MODEL_NAME\" --model_base_path=\"$MODEL_BASE_PATH/$MODEL_NAME\" \"$@\"", "--"]
