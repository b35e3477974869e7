# The crop sweep, on the store of crops.yaml. Each worker takes one trial at a time.
command: sweep
config: ../../tuning/crops.yaml
store: s3://timl/cawa.zarr
out: s3://timl/sweeps/crops
workers: 2
register: crops@champion
