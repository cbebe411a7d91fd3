# stoker train --config job.yml
name: iris
command: train.R
# Run once on each node. From CRAN it would be: Rscript -e 'install.packages("randomForest")'
setup: R CMD INSTALL scores
flags:
  epochs: 20
  lr: 0.5
