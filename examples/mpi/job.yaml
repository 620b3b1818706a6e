# Two Workers with two ranks each train one model. It needs Open MPI, mpi4py and numpy.
#
#   drawbar run examples/mpi/job.yaml
#
# For a cluster, build the Dockerfile in this folder, push it, and name it under `image`.
apiVersion: kubeflow.org/v1
kind: MPIJob
metadata:
  name: allreduce
spec:
  slotsPerWorker: 2
  runPolicy:
    cleanPodPolicy: Running # Workers never end by themselves; the output is the Launcher's
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
            - name: mpi
              image: registry.example.com/mpi-example:1
              # With no -np, mpirun starts one rank for each slot.
              command: [mpirun, --allow-run-as-root, --bind-to, none, python, train.py]
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: mpi
              image: registry.example.com/mpi-example:1
