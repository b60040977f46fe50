# `bentoml serve` and `bentoml build` in this folder. The bento holds code only: name the models in
# FLOWGAUGE_MODELS when serving it. `flowgauge bundle MODEL` builds one with a model inside.
service: service.from_source:Flowgauge
name: flowgauge-service
description: Out-of-distribution detection with normalizing flows
include:
  - /pyproject.toml
  - /flowgauge/
  - /models/
  - /service/
  - /training/
exclude:
  - __pycache__/
envs:  # for the image only; a container has to listen beyond loopback, and so asks for a key
  - {name: FLOWGAUGE_HOST, value: "0.0.0.0"}
  - {name: BENTOML_DO_NOT_TRACK, value: "true"}
  - {name: UV_TORCH_BACKEND, value: cpu}  # torch without gigabytes of CUDA libraries
