# Three replicas grow one forest, each from its own rows. The Master also runs the tracker.
#
#   drawbar run examples/xgboost/job.yaml
#
# For a cluster, build the Dockerfile in this folder, push it, and name it under `image`.
apiVersion: kubeflow.org/v1
kind: XGBoostJob
metadata:
  name: boost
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
              command: [python, train.py]
    Worker:
      replicas: 2
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: xgboost
              image: registry.example.com/xgboost-example:1
              command: [python, train.py]
