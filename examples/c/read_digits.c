// Runs the digit reader through TensorFlow's C API. It builds with TensorFlow's headers as well as Runnel's.
//
// Usage: read_digits MODEL IMAGES.npy

#include <stdio.h>
#include <stdlib.h>

#include "tensorflow/c/c_api.h"

enum { kImages = 8, kSide = 16 };

static void Check(int holds, const char* problem) {
  if (holds) return;
  fprintf(stderr, "read_digits: %s\n", problem);
  exit(EXIT_FAILURE);
}

static TF_Tensor* ReadImages(const char* path) {
  const int64_t shape[] = {kImages, kSide, kSide, 1};
  const size_t bytes = sizeof(float) * kImages * kSide * kSide;
  TF_Tensor* images = TF_AllocateTensor(TF_FLOAT, shape, 4, bytes);
  FILE* file = fopen(path, "rb");
  // An npy file ends with its elements.
  Check(file && fseek(file, -(long)bytes, SEEK_END) == 0 && fread(TF_TensorData(images), bytes, 1, file) == 1,
        "cannot read eight images from the file");
  fclose(file);
  return images;
}

int main(int argc, char** argv) {
  Check(argc == 3, "give the model's folder and the images");
  TF_Status* status = TF_NewStatus();
  TF_Graph* graph = TF_NewGraph();
  TF_SessionOptions* options = TF_NewSessionOptions();
  const char* tag = "serve";
  TF_Session* session = TF_LoadSessionFromSavedModel(options, NULL, argv[1], &tag, 1, graph, NULL, status);
  Check(TF_GetCode(status) == TF_OK, TF_Message(status));

  // `runnel inspect MODEL` shows these names.
  const TF_Output input = {TF_GraphOperationByName(graph, "serving_default_images"), 0};
  const TF_Output output = {TF_GraphOperationByName(graph, "StatefulPartitionedCall"), 1};
  TF_Tensor* images = ReadImages(argv[2]);
  TF_Tensor* digits = NULL;
  TF_SessionRun(session, NULL, &input, &images, 1, &output, &digits, 1, NULL, 0, NULL, status);
  Check(TF_GetCode(status) == TF_OK, TF_Message(status));
  for (int index = 0; index < kImages; ++index)
    printf("%d", (int)((const int64_t*)TF_TensorData(digits))[index]);
  printf("\n");

  TF_DeleteTensor(digits);
  TF_DeleteTensor(images);
  TF_CloseSession(session, status);
  TF_DeleteSession(session, status);
  TF_DeleteSessionOptions(options);
  TF_DeleteGraph(graph);
  TF_DeleteStatus(status);
  return EXIT_SUCCESS;
}
