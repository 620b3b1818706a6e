# LightGBM has no kind of its own: it builds its list of machines from an XGBoostJob's variables.
#
#   drawbar run examples/xgboost/lightgbm.yaml
#
# For a cluster, build the Dockerfile in this folder, push it, and name it under `image`.
apiVersion: kubeflow.org/v1
kind: XGBoostJob
metadata:
  name: lightgbm
spec:
  xgbReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: xgboost
              image: registry.example.com/xgboost-example:1
              command: [python, train_lightgbm.py]
    Worker:
      replicas: 2
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: xgboost
              image: registry.example.com/xgboost-example:1
              command: [python, train_lightgbm.py]
