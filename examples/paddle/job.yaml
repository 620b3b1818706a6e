# Two workers train one model in collective mode. The launcher needs no flags for that.
#
#   drawbar run examples/paddle/job.yaml
#
# For a cluster, build the Dockerfile in this folder, push it, and name it under `image`.
apiVersion: kubeflow.org/v1
kind: PaddleJob
metadata:
  name: collective
spec:
  paddleReplicaSpecs:
    Worker:
      replicas: 2
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: paddle
              image: registry.example.com/paddle-example:1
              command: [python, -m, paddle.distributed.launch, --log_dir, /logs, train.py]
              env:
                - name: PADDLE_DISTRI_BACKEND # this is the CPU build, even on a machine with GPUs
                  value: gloo
              volumeMounts:
                - name: logs # the launcher prints all that it finds there, so each needs its own
                  mountPath: /logs
          volumes:
            - name: logs
              emptyDir: {}
