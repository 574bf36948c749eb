"""The values of options, apart from their code so that the command's help needs no extra."""

MODEL_KINDS = ("faster-rcnn", "fast-rcnn", "rcnn")
FEATURE_LAYERS = ("pool5", "fc6", "fc7")
PRECISIONS = ("auto", "float32", "bfloat16", "float16")
LABEL_FORMATS = {"voc": "Pascal VOC", "coco": "COCO", "yolo": "YOLO"}
