name: patchprior
display_name: patchprior
contributions:
  commands:
    - id: patchprior.denoise
      title: Denoise the selected layer
      python_name: patchprior.visualization.napari_plugin.denoise_widget:DenoiseWidget
    - id: patchprior.idealize
      title: Idealize the selected layer
      python_name: patchprior.visualization.napari_plugin.idealize_widget:IdealizeWidget
  widgets:
    - command: patchprior.denoise
      display_name: Denoise
    - command: patchprior.idealize
      display_name: Idealize
