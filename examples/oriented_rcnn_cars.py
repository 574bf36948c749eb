"""An mmrotate config: its Oriented R-CNN, made small enough to learn cars on one CPU core.

DATA has `train/` and `test/`, each with JPEG `images/` and DOTA labels of "car" in `annfiles/`.
mmrotate installs its `train.py` and `test.py` in `mmrotate/.mim/tools`.

    export CARS=DATA
    rcnn-ops run TOOLS/train.py examples/oriented_rcnn_cars.py --work-dir cars
    rcnn-ops run TOOLS/test.py examples/oriented_rcnn_cars.py cars/epoch_4.pth --work-dir cars
"""

_base_ = "mmrotate::oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota.py"

data_root = "{{$CARS:hit_uav_cars}}"
epochs = 4
channels = 64
strides = [4, 8, 16]  # the cars are 10 to 100 pixels long

model = {
    "backbone": {
        "_delete_": True,
        "type": "mmdet.ResNet",
        "depth": 18,
        "num_stages": 3,
        "strides": (1, 2, 2),
        "dilations": (1, 1, 1),
        "out_indices": (0, 1, 2),
        "frozen_stages": 1,
        "norm_eval": True,
        "init_cfg": {"type": "Pretrained", "checkpoint": "{{$BACKBONE:torchvision://resnet18}}"},
    },
    "neck": {"in_channels": [64, 128, 256], "out_channels": channels, "num_outs": 3},
    "rpn_head": {
        "in_channels": channels,
        "feat_channels": channels,
        "anchor_generator": {"scales": [5], "strides": strides},
    },
    "roi_head": {
        "bbox_roi_extractor": {"out_channels": channels, "featmap_strides": strides},
        "bbox_head": {"in_channels": channels, "fc_out_channels": 256, "num_classes": 1},
    },
    "train_cfg": {
        "rpn_proposal": {"nms_pre": 1000, "max_per_img": 500},
        "rcnn": {"sampler": {"num": 128}},
    },
    "test_cfg": {"rpn": {"nms_pre": 1000, "max_per_img": 500}},
}

train_pipeline = [
    {"type": "mmdet.LoadImageFromFile"},
    {"type": "mmdet.LoadAnnotations", "with_bbox": True, "box_type": "qbox"},
    {"type": "ConvertBoxType", "box_type_mapping": {"gt_bboxes": "rbox"}},
    {"type": "mmdet.RandomFlip", "prob": 0.75, "direction": ["horizontal", "vertical", "diagonal"]},
    {"type": "mmdet.PackDetInputs"},
]
test_pipeline = [
    {"type": "mmdet.LoadImageFromFile"},
    {"type": "mmdet.Resize", "scale_factor": 1.0, "keep_ratio": True},
    {"type": "mmdet.LoadAnnotations", "with_bbox": True, "box_type": "qbox"},
    {"type": "ConvertBoxType", "box_type_mapping": {"gt_bboxes": "rbox"}},
    {"type": "mmdet.PackDetInputs"},
]

cars = {"data_root": data_root, "img_suffix": "jpg", "metainfo": {"classes": ("car",)}}
train_dataloader = {
    "batch_size": 1,
    "num_workers": 0,
    "persistent_workers": False,
    "dataset": {
        **cars,
        "ann_file": "train/annfiles/",
        "data_prefix": {"img_path": "train/images/"},
        "pipeline": train_pipeline,
    },
}
test_dataloader = {
    "num_workers": 0,
    "persistent_workers": False,
    "dataset": {
        **cars,
        "ann_file": "test/annfiles/",
        "data_prefix": {"img_path": "test/images/"},
        "pipeline": test_pipeline,
    },
}
val_cfg = val_dataloader = val_evaluator = None
test_evaluator = {"iou_thrs": [0.5, 0.75]}

train_cfg = {"max_epochs": epochs}
optim_wrapper = {"optimizer": {"_delete_": True, "type": "AdamW", "lr": 4e-4, "weight_decay": 0.05}}
param_scheduler = [
    {"type": "LinearLR", "start_factor": 0.01, "by_epoch": False, "end": 50},
    {"type": "CosineAnnealingLR", "T_max": epochs, "convert_to_iter_based": True},
]
default_hooks = {"checkpoint": {"max_keep_ckpts": 1}}
randomness = {"seed": 0}
