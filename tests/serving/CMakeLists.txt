runnel_test(serving runnel_serving)
