# The paper's crop comparison, on the store of crops.yaml. Each worker takes one method, seed and fold at a time.
command: experiment
config: ../../experiments/central-asia.yaml
store: s3://timl/cawa.zarr
out: s3://timl/experiments/central-asia
workers: 2
