# `dagster dev` loads this. THAWLINE_PROJECTS lists the projects; the default is the demo.
load_from:
  - python_module: thawline.pipelines.definitions
