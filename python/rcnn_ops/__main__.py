from rcnn_ops.cli import main

main()
