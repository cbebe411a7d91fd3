# stoker train train.py
trainingInput:
  scaleTier: CUSTOM
  masterType: standard
  runtimeVersion: "2.11"
  region: europe-west4
  hyperparameters:
    goal: MAXIMIZE
    hyperparameterMetricTag: val_accuracy
    maxTrials: 4
    maxParallelTrials: 2
    enableTrialEarlyStopping: true
    params:
      - parameterName: lr
        type: DOUBLE
        minValue: 1e-2
        maxValue: 1
        scaleType: UNIT_LOG_SCALE
      - parameterName: batch
        type: DISCRETE
        discreteValues: [32, 128]
