# The same training as job.yaml, as a v2beta1 job: mpirun reaches the Workers' sshd, and no
# container runs as root. On one machine no sshd is needed.
#
#   drawbar run examples/mpi/ssh.yaml
#
# For a cluster, build the Dockerfile in this folder, push it, and name it under `image`.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: allreduce
spec:
  slotsPerWorker: 2
  sshAuthMountPath: /home/trainer/.ssh
  runPolicy:
    cleanPodPolicy: Running # Workers never end by themselves; the output is the Launcher's
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          securityContext: {runAsUser: 1000}
          containers:
            - name: mpi
              image: registry.example.com/mpi-example:1
              command: [mpirun, --bind-to, none, python, train.py]
    Worker:
      replicas: 2
      template:
        spec:
          securityContext: {runAsUser: 1000}
          containers:
            - name: mpi
              image: registry.example.com/mpi-example:1
              # The job's key serves as the host key. The image's ssh_config names the same port.
              command: [/usr/sbin/sshd, -De, -p, "2222", -h, /home/trainer/.ssh/id_rsa]
