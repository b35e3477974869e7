# The default model on the Central Asian fields.
#   timl import table cawa.csv s3://timl/cawa.zarr --id sample_id --label label_1 --series 'ndvi_doy*' --group region --group year
store: s3://timl/cawa.zarr
out: s3://timl/runs/crops
workers: 2
