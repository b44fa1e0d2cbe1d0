load_from:
  - python_module:
      module_name: pretok_assets.definitions
      location_name: pretok
