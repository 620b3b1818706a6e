# One of three ranks deadlocks. Drawbar names the rank and its line, and after 15 s restarts the
# programs in their pods, where the checkpoint still is.
#
#   drawbar run examples/pytorch/hang.yaml
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: hang
  annotations:
    drawbar/hang-timeout: 15s
    drawbar/restart: in-place
spec:
  runPolicy:
    backoffLimit: 1
  pytorchReplicaSpecs:
    Master:
      restartPolicy: OnFailure
      template: &pod
        spec:
          containers:
            - name: pytorch
              image: registry.example.com/pytorch-example:1
              command: [python, hang.py, --steps=60, --step-seconds=0.1, --checkpoint=/scratch]
              volumeMounts:
                - name: scratch
                  mountPath: /scratch
          volumes:
            - name: scratch
              emptyDir: {}
    Worker:
      replicas: 2
      restartPolicy: OnFailure
      template: *pod
