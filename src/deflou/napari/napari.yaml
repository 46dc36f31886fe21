name: deflou
display_name: deflou
categories: [Image Processing]
contributions:
  commands:
    - id: deflou.restore
      title: Restore a blurred, noisy image
      python_name: deflou.napari.widget:RestoreWidget
  widgets:
    - command: deflou.restore
      display_name: Restore
