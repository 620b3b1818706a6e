# Model-labelled. Each case is retyped from an excerpt of the report at `source`. Excerpts are cut short, so the rest
# (most launcher epilogues, some noise) is filled in from the libraries' formats as other reports or memory give them.
# In a label a list means "any of these"; null means that the log does not show it, and it is not scored.
- name: torchrun-shape-mismatch-second-node
  source: https://github.com/YangRui2015/Generalizable-Reward-Model/issues/5
  exit_code: 1
  label:
    contains: must match the size of tensor b
    reason: ReplicaFailed
    rank: 9
    where: heads.py:57
  log: |
    W0402 08:10:01.114000 1 site-packages/torch/distributed/run.py:793]
    W0402 08:10:01.114000 1 site-packages/torch/distributed/run.py:793] *****************************************
    W0402 08:10:01.114000 1 site-packages/torch/distributed/run.py:793] Setting OMP_NUM_THREADS environment variable for each process to be 1 in default, to avoid your system being overloaded, please further tune the variable for optimal performance in your application as needed.
    W0402 08:10:01.114000 1 site-packages/torch/distributed/run.py:793] *****************************************
    [rank9]: Traceback (most recent call last):
    [rank9]:   File "/app/reward/fit.py", line 212, in <module>
    [rank9]:     trainer.train()
    [rank9]:   File "/opt/venv/lib/python3.11/site-packages/transformers/trainer.py", line 2238, in train
    [rank9]:     return inner_training_loop(
    [rank9]:   File "/app/reward/heads.py", line 57, in compute_loss
    [rank9]:     scores = model(**batch).logits
    [rank9]:   File "/opt/venv/lib/python3.11/site-packages/torch/nn/modules/module.py", line 1747, in _call_impl
    [rank9]:     return forward_call(*args, **kwargs)
    [rank9]:   File "/opt/venv/lib/python3.11/site-packages/transformers/models/llama/modeling_llama.py", line 125, in forward
    [rank9]:     return self.weight * hidden_states.to(input_dtype)
    [rank9]: RuntimeError: The size of tensor a (0) must match the size of tensor b (2048) at non-singleton dimension 2
    W0402 08:31:12.928000 1 site-packages/torch/distributed/elastic/multiprocessing/api.py:897] Sending process 77 closing signal SIGTERM
    E0402 08:31:13.620000 1 site-packages/torch/distributed/elastic/multiprocessing/api.py:869] failed (exitcode: 1) local_rank: 1 (pid: 71) of binary: /opt/venv/bin/python
    Traceback (most recent call last):
      File "/opt/venv/bin/torchrun", line 8, in <module>
        sys.exit(main())
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/elastic/multiprocessing/errors/__init__.py", line 355, in wrapper
        return f(*args, **kwargs)
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/run.py", line 919, in main
        run(args)
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/run.py", line 910, in run
        elastic_launch(
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/launcher/api.py", line 138, in __call__
        return launch_agent(self._config, self._entrypoint, list(args))
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/launcher/api.py", line 269, in launch_agent
        raise ChildFailedError(
    torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
    ============================================================
    reward/fit.py FAILED
    ------------------------------------------------------------
    Failures:
      <NO_OTHER_FAILURES>
    ------------------------------------------------------------
    Root Cause (first observed failure):
    [0]:
      time      : 2025-04-02_08:31:12
      host      : job-worker-0
      rank      : 9 (local_rank: 1)
      exitcode  : 1 (pid: 71)
      error_file: <N/A>
      traceback : To enable traceback see: https://pytorch.org/docs/stable/elastic/errors.html
    ============================================================
- name: torchrun-sigkill-only
  source: https://github.com/lmzpai/roboMamba/issues/10
  exit_code: 1
  label:
    contains: null
    reason: ProcessKilled
    rank: 5
    where: null
  log: |
    W0402 08:10:01.114000 1 site-packages/torch/distributed/run.py:793]
    W0402 08:10:01.114000 1 site-packages/torch/distributed/run.py:793] *****************************************
    W0402 08:10:01.114000 1 site-packages/torch/distributed/run.py:793] Setting OMP_NUM_THREADS environment variable for each process to be 1 in default, to avoid your system being overloaded, please further tune the variable for optimal performance in your application as needed.
    W0402 08:10:01.114000 1 site-packages/torch/distributed/run.py:793] *****************************************
    Loading checkpoint shards:  67%|██████▋   | 2/3 [00:41<00:20, 20.6s/it]
    W0402 08:31:12.928000 1 site-packages/torch/distributed/elastic/multiprocessing/api.py:897] Sending process 77 closing signal SIGTERM
    E0402 08:31:13.620000 1 site-packages/torch/distributed/elastic/multiprocessing/api.py:869] failed (exitcode: -9) local_rank: 5 (pid: 75) of binary: /opt/venv/bin/python
    Traceback (most recent call last):
      File "/opt/venv/bin/torchrun", line 8, in <module>
        sys.exit(main())
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/elastic/multiprocessing/errors/__init__.py", line 355, in wrapper
        return f(*args, **kwargs)
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/run.py", line 919, in main
        run(args)
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/run.py", line 910, in run
        elastic_launch(
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/launcher/api.py", line 138, in __call__
        return launch_agent(self._config, self._entrypoint, list(args))
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/launcher/api.py", line 269, in launch_agent
        raise ChildFailedError(
    torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
    ============================================================
    policy.py FAILED
    ------------------------------------------------------------
    Failures:
      <NO_OTHER_FAILURES>
    ------------------------------------------------------------
    Root Cause (first observed failure):
    [0]:
      time      : 2025-04-02_08:31:12
      host      : job-worker-0
      rank      : 5 (local_rank: 5)
      exitcode  : -9 (pid: 75)
      error_file: <N/A>
      traceback : Signal 9 (SIGKILL) received by PID 75
    ============================================================
- name: spawn-sigkill-only
  source: https://github.com/jeffffffli/HybrIK/issues/198
  exit_code: 1
  label:
    contains: null
    reason: ProcessKilled
    rank: null
    where: null
  log: |
    ### epoch 0 | lr 0.001 ###
      0%|          | 0/912 [00:00<?, ?it/s]Traceback (most recent call last):
      File "./tools/fit_pose.py", line 301, in <module>
        main()
      File "./tools/fit_pose.py", line 188, in main
        mp.spawn(worker, nprocs=gpus, args=(cfg,))
      File "/opt/venv/lib/python3.11/site-packages/torch/multiprocessing/spawn.py", line 199, in spawn
        return start_processes(fn, args, nprocs, join, daemon, start_method='spawn')
      File "/opt/venv/lib/python3.11/site-packages/torch/multiprocessing/spawn.py", line 130, in join
        raise ProcessExitedException(
    torch.multiprocessing.spawn.ProcessExitedException: process 3 terminated with signal SIGKILL
- name: spawn-checkpoint-write-fails
  source: https://github.com/innnky/so-vits-svc/issues/46
  exit_code: 1
  label:
    contains:
    - file write failed
    - unexpected pos
    reason: DiskFull
    rank: null
    where: ckpt.py:33
  log: |+
    INFO:voice:Saving state at iteration 55 to /out/G_5000.pth
    Traceback (most recent call last):
      File "fit.py", line 266, in <module>
        main()
      File "fit.py", line 41, in main
        mp.spawn(run, nprocs=n, args=(n, hp))
      File "/opt/venv/lib/python3.11/site-packages/torch/multiprocessing/spawn.py", line 160, in join
        raise ProcessRaisedException(msg, error_index, failed_process.pid)
    torch.multiprocessing.spawn.ProcessRaisedException:

    -- Process 0 terminated with the following error:
    Traceback (most recent call last):
      File "/opt/venv/lib/python3.11/site-packages/torch/serialization.py", line 423, in save
        _save(obj, opened_zipfile, pickle_module, pickle_protocol)
      File "/opt/venv/lib/python3.11/site-packages/torch/serialization.py", line 650, in _save
        zip_file.write_record(name, storage.data_ptr(), num_bytes)
    RuntimeError: [enforce fail at inline_container.cc:445] . PytorchStreamWriter failed writing file data/271: file write failed

    During handling of the above exception, another exception occurred:

    Traceback (most recent call last):
      File "/opt/venv/lib/python3.11/site-packages/torch/multiprocessing/spawn.py", line 69, in _wrap
        fn(i, *args)
      File "/app/fit.py", line 120, in run
        store(net, path)
      File "/app/ckpt.py", line 33, in store
        torch.save(state, path)
      File "/opt/venv/lib/python3.11/site-packages/torch/serialization.py", line 290, in __exit__
        self.file_like.write_end_of_file()
    RuntimeError: [enforce fail at inline_container.cc:325] . unexpected pos 190007680 vs 190007572

- name: mpirun-tagged-bad-image-then-peers
  source: https://github.com/facebookresearch/deit/issues/76
  exit_code: 1
  label:
    contains: cannot identify image file
    reason: ReplicaFailed
    rank: 2
    where: folders.py:24
  log: |
    [1,2]<stderr>:Traceback (most recent call last):
    [1,2]<stderr>:  File "vit/main.py", line 390, in <module>
    [1,2]<stderr>:    main(args)
    [1,2]<stderr>:  File "vit/meters.py", line 136, in every
    [1,2]<stderr>:    for item in loader:
    [1,2]<stderr>:  File "/opt/venv/lib/python3.11/site-packages/torch/utils/data/dataloader.py", line 1111, in _process_data
    [1,2]<stderr>:    data.reraise()
    [1,2]<stderr>:  File "/opt/venv/lib/python3.11/site-packages/torch/_utils.py", line 428, in reraise
    [1,2]<stderr>:    raise self.exc_type(msg)
    [1,2]<stderr>:OSError: Caught OSError in DataLoader worker process 3.
    [1,2]<stderr>:Original Traceback (most recent call last):
    [1,2]<stderr>:  File "/opt/venv/lib/python3.11/site-packages/torch/utils/data/_utils/worker.py", line 198, in _worker_loop
    [1,2]<stderr>:    data = fetcher.fetch(index)
    [1,2]<stderr>:  File "vit/folders.py", line 24, in __getitem__
    [1,2]<stderr>:    img = Image.open(f)
    [1,2]<stderr>:  File "/opt/venv/lib/python3.11/site-packages/PIL/Image.py", line 2822, in open
    [1,2]<stderr>:    raise IOError("cannot identify image file %r" % (filename if filename else fp))
    [1,2]<stderr>:OSError: cannot identify image file <_io.BufferedReader name='/data/birds/0412.JPEG'>
    [1,2]<stderr>:
    [1,0]<stderr>:Traceback (most recent call last):
    [1,0]<stderr>:  File "vit/main.py", line 390, in <module>
    [1,0]<stderr>:    main(args)
    [1,0]<stderr>:  File "vit/engine.py", line 52, in epoch
    [1,0]<stderr>:    opt.step()
    [1,0]<stderr>:  File "/opt/venv/lib/python3.11/site-packages/horovod/torch/mpi_ops.py", line 944, in synchronize
    [1,0]<stderr>:    raise HorovodInternalError(e)
    [1,0]<stderr>:horovod.common.exceptions.HorovodInternalError: Horovod has been shut down. This was caused by an exception on one of the ranks or an attempt to allreduce, allgather or broadcast a tensor after one of the ranks finished execution. If the shutdown was caused by an exception, you should see the exception in the log before the first shutdown message.
    --------------------------------------------------------------------------
    Primary job  terminated normally, but 1 process returned
    a non-zero exit code. Per user-direction, the job has been aborted.
    --------------------------------------------------------------------------
    --------------------------------------------------------------------------
    mpirun detected that one or more processes exited with non-zero status, thus causing
    the job to be terminated. The first process to do so was:

      Process name: [[29973,1],2]
      Exit code:    1
    --------------------------------------------------------------------------
- name: mpirun-horovod-shut-down-only
  source: https://github.com/horovod/horovod/issues/410
  exit_code: 1
  label:
    contains: Horovod has been shut down
    reason: PeerLost
    rank: null
    where: digits.py:140
  log: "INFO:tensorflow:loss = 0.41, step = 900\n2025-04-02 06:41:52.525932: W tensorflow/core/framework/op_kernel.cc:1318] OP_REQUIRES failed at mpi_ops.cc:422 : Aborted: Horovod has been shut down. This was caused by an exception on one of the ranks or an attempt to allreduce, allgather or broadcast a tensor after one of the ranks finished execution. If the shutdown was caused by an exception, you should see the exception in the log before the first shutdown message.\n2025-04-02 06:41:52.525932: W tensorflow/core/framework/op_kernel.cc:1318] OP_REQUIRES failed at mpi_ops.cc:422 : Aborted: Horovod has been shut down. This was caused by an exception on one of the ranks or an attempt to allreduce, allgather or broadcast a tensor after one of the ranks finished execution. If the shutdown was caused by an exception, you should see the exception in the log before the first shutdown message.\n2025-04-02 06:41:52.525932: W tensorflow/core/framework/op_kernel.cc:1318] OP_REQUIRES failed at mpi_ops.cc:422 : Aborted: Horovod has been shut down. This was caused by an exception on one of the ranks or an attempt to allreduce, allgather or broadcast a tensor after one of the ranks finished execution. If the shutdown was caused by an exception, you should see the exception in the log before the first shutdown message.\nTraceback (most recent call last):\n  File \"digits.py\", line 140, in main\n    sess.run(step)\n  File \"/opt/venv/lib/python3.11/site-packages/tensorflow/python/client/session.py\", line 1335, in _do_call\n    raise type(e)(node_def, op, message)\ntensorflow.python.framework.errors_impl.AbortedError: Horovod has been shut down. This was caused by an exception on one of the ranks or an attempt to allreduce, allgather or broadcast a tensor after one of the ranks finished execution. If the shutdown was caused by an exception, you should see the exception in the log before the first shutdown message.\n\t [[Node: DistributedAdam_Allreduce/HorovodAllreduce_0 = HorovodAllreduce[T=DT_FLOAT]]]\n--------------------------------------------------------------------------\nPrimary job  terminated normally, but 1 process returned\na non-zero exit code. Per user-direction, the job has been aborted.\n--------------------------------------------------------------------------\n--------------------------------------------------------------------------\nmpirun detected that one or more processes exited with non-zero status, thus causing\nthe job to be terminated. The first process to do so was:\n\n  Process name: [[29973,1],0]\n  Exit code:    1\n--------------------------------------------------------------------------\n"
- name: mpirun-signal-9-only
  source: https://github.com/Kay1794/Aware-of-the-history/issues/2
  exit_code: 137
  label:
    contains: null
    reason: ProcessKilled
    rank: 1
    where: null
  log: |
    epoch 0 step 40 loss 3.1
    --------------------------------------------------------------------------
    Primary job  terminated normally, but 1 process returned
    a non-zero exit code. Per user-direction, the job has been aborted.
    --------------------------------------------------------------------------
    --------------------------------------------------------------------------
    mpirun noticed that process rank 1 with PID 88 on node lanes-worker-1 exited on signal 9 (Killed).
    --------------------------------------------------------------------------
- name: horovodrun-gloo-gpu-memory
  source: https://github.com/horovod/horovod/issues/2656
  exit_code: 1
  label:
    contains: CUDA out of memory
    reason: GPUOutOfMemory
    rank: 3
    where: seg.py:98
  log: |+
    [0]<stdout>:epoch 1
    [3]<stderr>:Traceback (most recent call last):
    [3]<stderr>:  File "seg.py", line 171, in <module>
    [3]<stderr>:    fit(e)
    [3]<stderr>:  File "seg.py", line 98, in fit
    [3]<stderr>:    loss.backward()
    [3]<stderr>:  File "/opt/venv/lib/python3.11/site-packages/torch/autograd/__init__.py", line 130, in backward
    [3]<stderr>:    Variable._execution_engine.run_backward(
    [3]<stderr>:RuntimeError: CUDA out of memory. Tried to allocate 392.00 MiB (GPU 3; 15.78 GiB total capacity; 14.1 GiB already allocated; 88.75 MiB free)
    Process 3 exit with status code 1.
    Terminating remaining workers after failure of Process 3.
    Process 0 exit with status code 143.
    Traceback (most recent call last):
      File "/opt/venv/bin/horovodrun", line 8, in <module>
        sys.exit(run_commandline())
      File "/opt/venv/lib/python3.11/site-packages/horovod/runner/launch.py", line 837, in run_commandline
        _run(args)
      File "/opt/venv/lib/python3.11/site-packages/horovod/runner/gloo_run.py", line 285, in launch_gloo
        raise RuntimeError('Horovod detected that one or more processes exited with non-zero '
    RuntimeError: Horovod detected that one or more processes exited with non-zero status, thus causing the job to be terminated. The first process to do so was:
    Process name: 3
    Exit code: 1

- name: mpirun-segfault
  source: https://github.com/horovod/horovod/issues/1941
  exit_code: 139
  label:
    contains:
    - Segmentation fault
    - SIGSEGV
    reason: ReplicaFailed
    rank: 12
    where: null
  log: |
    [1,0]<stdout>:Epoch 3/3
    [1,12]<stderr>:[rec-worker-3:00171] *** Process received signal ***
    [1,12]<stderr>:[rec-worker-3:00171] Signal: Segmentation fault (11)
    [1,12]<stderr>:[rec-worker-3:00171] Signal code: Address not mapped (1)
    [1,12]<stderr>:[rec-worker-3:00171] Failing at address: 0x47
    [1,12]<stderr>:[rec-worker-3:00171] [ 0] /lib/x86_64-linux-gnu/libpthread.so.0(+0x10330)[0x7f8e56e3b330]
    [1,12]<stderr>:[rec-worker-3:00171] [ 1] /opt/venv/bin/python(PyObject_IsTrue+0x39)[0x7f8e57371639]
    [1,12]<stderr>:[rec-worker-3:00171] *** End of error message ***
    --------------------------------------------------------------------------
    Primary job  terminated normally, but 1 process returned
    a non-zero exit code. Per user-direction, the job has been aborted.
    --------------------------------------------------------------------------
    --------------------------------------------------------------------------
    mpirun noticed that process rank 12 with PID 171 on node rec-worker-3 exited on signal 11 (Segmentation fault).
    --------------------------------------------------------------------------
- name: mpirun-ssh-name
  source: https://github.com/kubeflow/mpi-operator/issues/481
  exit_code: 255
  label:
    contains: Could not resolve hostname
    reason: NameNotResolved
    rank: null
    where: null
  log: |
    ssh: Could not resolve hostname bench-worker-0.bench-worker: Name or service not known
    ssh: Could not resolve hostname bench-worker-1.bench-worker: Name or service not known
    --------------------------------------------------------------------------
    ORTE was unable to reliably start one or more daemons.
    This usually is caused by:

    * not finding the required libraries and/or binaries on
      one or more nodes. Please check your PATH and LD_LIBRARY_PATH
      settings, or configure OMPI with --enable-orterun-prefix-by-default

    * lack of authority to execute on one or more specified nodes.
      Please verify your allocation and authorities.

    * the inability to write startup files into /tmp (--tmpdir/orte_tmpdir_base).
      Please check with your sys admin to determine the correct location to use.

    * an inability to create a connection back to mpirun due to a
      lack of common network interfaces and/or no route found between
      them. Please check network connectivity (including firewalls
      and network routing requirements).
    --------------------------------------------------------------------------
- name: mpirun-lost-daemon
  source: https://github.com/kubeflow/mpi-operator/issues/152
  exit_code: 205
  label:
    contains: lost communication
    reason: PeerLost
    rank: null
    where: null
  log: |
    Warning: Permanently added 'lm-worker-19' (ED25519) to the list of known hosts.
    step 8100 loss 1.92
    --------------------------------------------------------------------------
    ORTE has lost communication with a remote daemon.

      HNP daemon   : [[43015,0],0] on node lm-launcher-gdqv7
      Remote daemon: [[43015,0],20] on node lm-worker-19

    This is usually due to either a failure of the TCP network
    connection to the node, or possibly an internal failure of
    the daemon itself. We cannot recover from this failure, and
    therefore will terminate the job.
    --------------------------------------------------------------------------
- name: mpirun-no-executable
  source: https://github.com/JuliaParallel/MPI.jl/issues/237
  exit_code: 134
  label:
    contains:
    - unable to find the specified executable
    - python3.9
    reason: CommandMissing
    rank: null
    where: null
  log: |
    --------------------------------------------------------------------------
    mpirun was unable to find the specified executable file, and therefore
    did not launch the job.  This error was first reported for process
    rank 0; it may have occurred for other processes as well.

    NOTE: A common cause for this error is misspelling a mpirun command
          line parameter option (remember that mpirun interprets the first
          unrecognized command line token as the executable).

    Node:       fit-worker-0
    Executable: python3.9
    --------------------------------------------------------------------------
    2 total processes failed to start
- name: deepspeed-hf-gpu-memory
  source: https://github.com/deepspeedai/DeepSpeed/issues/4829
  exit_code: 1
  label:
    contains: CUDA out of memory
    reason: GPUOutOfMemory
    rank: null
    where: editor.py:44
  log: |
    [2025-04-02 07:50:01,001] [WARNING] [runner.py:203:fetch_hostfile] Unable to find hostfile, will proceed with training with local resources only.
     [WARNING]  async_io requires the dev libaio .so object and headers but these were not found.
    Traceback (most recent call last):
      File "/app/prefix/run.py", line 95, in <module>
        main()
      File "/app/prefix/run.py", line 81, in main
        trainer.train()
      File "/opt/venv/lib/python3.11/site-packages/transformers/trainer.py", line 2238, in train
        return inner_training_loop(
      File "/opt/venv/lib/python3.11/site-packages/torch/nn/modules/module.py", line 1747, in _call_impl
        return forward_call(*args, **kwargs)
      File "/opt/venv/lib/python3.11/site-packages/deepspeed/runtime/engine.py", line 1822, in forward
        loss = self.module(*inputs, **kwargs)
      File "/app/prefix/editor.py", line 44, in forward
        mixed = self.gate(h) * h
    torch.cuda.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.53 GiB (GPU 1; 23.69 GiB total capacity; 21.9 GiB already allocated; 702.94 MiB free; 22.2 GiB reserved in total by PyTorch) If reserved memory is >> allocated memory try setting max_split_size_mb to avoid fragmentation.  See documentation for Memory Management and PYTORCH_CUDA_ALLOC_CONF
      0%|          | 0/3000 [00:04<?, ?it/s]
    [2025-04-02 07:59:27,351] [INFO] [launch.py:428:sigkill_handler] Killing subprocess 214
    [2025-04-02 07:59:27,354] [INFO] [launch.py:428:sigkill_handler] Killing subprocess 215
    [2025-04-02 07:59:27,354] [ERROR] [launch.py:434:sigkill_handler] ['/opt/venv/bin/python', '-u', 'prefix/run.py', '--local_rank=1', '--deepspeed', 'conf/zero2.json', '--output_dir', '/out'] exits with return code = 1
- name: deepspeed-killed-only
  source: https://github.com/deepspeedai/DeepSpeed/issues/3160
  exit_code: 247
  label:
    contains: null
    reason: ProcessKilled
    rank: null
    where: null
  log: |
    Loading extension module utils...
    Time to load utils op: 16.88 seconds
    [2025-04-02 07:58:55,468] [INFO] [utils.py:829:see_memory_usage] Before initializing optimizer states
    [2025-04-02 07:58:55,469] [INFO] [utils.py:838:see_memory_usage] CPU Virtual Memory:  used = 28.43 GB, percent = 22.6%
    [2025-04-02 07:59:27,351] [INFO] [launch.py:428:sigkill_handler] Killing subprocess 214
    [2025-04-02 07:59:27,354] [INFO] [launch.py:428:sigkill_handler] Killing subprocess 215
    [2025-04-02 07:59:27,354] [ERROR] [launch.py:434:sigkill_handler] ['/opt/venv/bin/python', '-u', 'clm.py', '--local_rank=1', '--deepspeed', 'conf/zero2.json', '--output_dir', '/out'] exits with return code = -9
- name: deepspeed-destructor-noise-after
  source: https://github.com/deepspeedai/DeepSpeed/issues/1077
  exit_code: 1
  label:
    contains: does not match the version torch
    reason: ReplicaFailed
    rank: null
    where: tune.py:61
  log: |
    Traceback (most recent call last):
      File "/app/tune.py", line 61, in <module>
        opt = DeepSpeedCPUAdam(net.parameters(), lr=1e-3)
      File "/opt/venv/lib/python3.11/site-packages/deepspeed/ops/adam/cpu_adam.py", line 78, in __init__
        self.ds_opt_adam = CPUAdamBuilder().load()
      File "/opt/venv/lib/python3.11/site-packages/deepspeed/ops/op_builder/builder.py", line 60, in assert_no_cuda_mismatch
        raise Exception(
    Exception: Installed CUDA version 12.4 does not match the version torch was compiled with 11.8, unable to compile cuda/cpp extensions without a matching cuda version.
    Exception ignored in: <function DeepSpeedCPUAdam.__del__ at 0x7f30c6ca0830>
    Traceback (most recent call last):
      File "/opt/venv/lib/python3.11/site-packages/deepspeed/ops/adam/cpu_adam.py", line 91, in __del__
        self.ds_opt_adam.destroy_adam(self.opt_id)
    AttributeError: 'DeepSpeedCPUAdam' object has no attribute 'ds_opt_adam'
    Exception ignored in: <function DeepSpeedCPUAdam.__del__ at 0x7f30c6ca0830>
    Traceback (most recent call last):
      File "/opt/venv/lib/python3.11/site-packages/deepspeed/ops/adam/cpu_adam.py", line 91, in __del__
        self.ds_opt_adam.destroy_adam(self.opt_id)
    AttributeError: 'DeepSpeedCPUAdam' object has no attribute 'ds_opt_adam'
    [2025-04-02 07:59:27,351] [INFO] [launch.py:428:sigkill_handler] Killing subprocess 214
    [2025-04-02 07:59:27,354] [INFO] [launch.py:428:sigkill_handler] Killing subprocess 215
    [2025-04-02 07:59:27,354] [ERROR] [launch.py:434:sigkill_handler] ['/opt/venv/bin/python', '-u', 'tune.py', '--local_rank=1', '--deepspeed', 'conf/zero2.json', '--output_dir', '/out'] exits with return code = 1
- name: deepspeed-host-prefixed-nccl
  source: https://github.com/NVIDIA/nccl/issues/1514
  exit_code: 1
  label:
    contains:
    - NCCL error
    - Connection closed by remote peer
    reason: PeerLost
    rank: null
    where: prep.py:158
  log: |
    sft-worker-0: Traceback (most recent call last):
    sft-worker-0:   File "/app/prep.py", line 158, in prepare
    sft-worker-0:     with args.main_process_first():
    sft-worker-0:   File "/opt/venv/lib/python3.11/site-packages/transformers/training_args.py", line 2040, in main_process_first
    sft-worker-0:     dist.barrier()
    sft-worker-0:   File "/opt/venv/lib/python3.11/site-packages/torch/distributed/distributed_c10d.py", line 3665, in barrier
    sft-worker-0:     work = default_pg.barrier(opts=opts)
    sft-worker-0: torch.distributed.DistBackendError: NCCL error in: ../torch/csrc/distributed/c10d/ProcessGroupNCCL.cpp:1275, internal error, NCCL version 2.14.3
    sft-worker-0: ncclInternalError: Internal check failed.
    sft-worker-0: Last error:
    sft-worker-0: Net : Connection closed by remote peer sft-worker-1<50260>
    sft-worker-0: [2025-04-02 07:59:27,351] [INFO] [launch.py:428:sigkill_handler] Killing subprocess 214
    sft-worker-0: [2025-04-02 07:59:27,354] [INFO] [launch.py:428:sigkill_handler] Killing subprocess 215
    sft-worker-0: [2025-04-02 07:59:27,354] [ERROR] [launch.py:434:sigkill_handler] ['/opt/venv/bin/python', '-u', 'sft.py', '--local_rank=1', '--deepspeed', 'conf/zero2.json', '--output_dir', '/out'] exits with return code = 1
    pdsh@sft-launcher: sft-worker-0: ssh exited with exit code 1
- name: hydra-target-no-traceback
  source: https://github.com/txie-93/cdvae/issues/61
  exit_code: 1
  label:
    contains: Error locating target
    reason:
    - ReplicaFailed
    - ModuleMissing
    rank: null
    where: null
  log: |
    /app/run.py:164: UserWarning:
    The version_base parameter is not specified.
    Please specify a compatability version level, or None.
    Will assume defaults for version 1.1
      @hydra.main(config_path="conf", config_name="default")
    [2025-04-02 21:24:38,353][hydra.utils][INFO] - Instantiating <lattice.data.GridModule>
    Error executing job with overrides: ['data=oxides', 'name=first']
    Error locating target 'lattice.data.GridModule', set env var HYDRA_FULL_ERROR=1 to see chained exception.
    full_key: data.module

    Set the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace.
- name: hydra-after-harmless-denials
  source: https://github.com/mmcdermott/MEDS_EIC_AR/issues/79
  exit_code: 1
  label:
    contains: You must specify 'module'
    reason:
    - ReplicaFailed
    - BadArguments
    rank: null
    where: null
  log: "/etc/profile.d/gpustats.sh: line 5: /run/gpustat/0: Permission denied\n/etc/profile.d/gpustats.sh: line 8: /run/gpustat/1: Permission denied\n/opt/venv/lib/python3.11/site-packages/treeview/show.py:191: SyntaxWarning: invalid escape sequence '\\.'\n  \"\"\"Checks a path.\nTraceback (most recent call last):\n  File \"/opt/venv/bin/ehr-pretrain\", line 10, in <module>\n    sys.exit(pretrain())\n  File \"/opt/venv/lib/python3.11/site-packages/hydra/main.py\", line 94, in decorated_main\n    _run_hydra(\n  File \"/opt/venv/lib/python3.11/site-packages/hydra/_internal/defaults_list.py\", line 400, in _update_overrides\n    raise ConfigCompositionException(msg)\nhydra.errors.ConfigCompositionException: You must specify 'module', e.g, module=<OPTION>\nAvailable options:\n\tlarge\n\tsmall\n"
- name: accelerate-gated-model
  source: https://github.com/kyegomez/NeoSapiens/issues/3
  exit_code: 1
  label:
    contains:
    - gated repo
    - '401'
    reason: AccessDenied
    rank: 0
    where: sft.py:29
  log: |
    Traceback (most recent call last):
      File "/opt/venv/lib/python3.11/site-packages/huggingface_hub/utils/_http.py", line 406, in hf_raise_for_status
        response.raise_for_status()
      File "/opt/venv/lib/python3.11/site-packages/requests/models.py", line 1024, in raise_for_status
        raise HTTPError(http_error_msg, response=self)
    requests.exceptions.HTTPError: 401 Client Error: Unauthorized for url: https://huggingface.co/acme/base-7b/resolve/main/config.json

    The above exception was the direct cause of the following exception:

    Traceback (most recent call last):
      File "/opt/venv/lib/python3.11/site-packages/transformers/utils/hub.py", line 403, in cached_file
        resolved_file = hf_hub_download(
      File "/opt/venv/lib/python3.11/site-packages/huggingface_hub/utils/_http.py", line 423, in hf_raise_for_status
        raise _format(GatedRepoError, message, response) from e
    huggingface_hub.errors.GatedRepoError: 401 Client Error. (Request ID: Root=1-6735bc0f-11c9;0d4ed047)

    Cannot access gated repo for url https://huggingface.co/acme/base-7b/resolve/main/config.json.
    Access to model acme/base-7b is restricted. You must have access to it and be authenticated to access it. Please log in.

    The above exception was the direct cause of the following exception:

    Traceback (most recent call last):
      File "/app/sft.py", line 29, in <module>
        tok = AutoTokenizer.from_pretrained(name)
      File "/opt/venv/lib/python3.11/site-packages/transformers/utils/hub.py", line 421, in cached_file
        raise EnvironmentError(
    OSError: You are trying to access a gated repo.
    Make sure to have access to it at https://huggingface.co/acme/base-7b.
    401 Client Error. (Request ID: Root=1-6735bc0f-11c9;0d4ed047)

    Cannot access gated repo for url https://huggingface.co/acme/base-7b/resolve/main/config.json.
    Access to model acme/base-7b is restricted. You must have access to it and be authenticated to access it. Please log in.
    W0402 08:31:12.928000 1 site-packages/torch/distributed/elastic/multiprocessing/api.py:897] Sending process 77 closing signal SIGTERM
    E0402 08:31:13.620000 1 site-packages/torch/distributed/elastic/multiprocessing/api.py:869] failed (exitcode: 1) local_rank: 0 (pid: 70) of binary: /opt/venv/bin/python
    Traceback (most recent call last):
      File "/opt/venv/bin/accelerate", line 8, in <module>
        sys.exit(main())
      File "/opt/venv/lib/python3.11/site-packages/accelerate/commands/accelerate_cli.py", line 48, in main
        args.func(args)
      File "/opt/venv/lib/python3.11/site-packages/accelerate/commands/launch.py", line 910, in launch_command
        multi_gpu_launcher(args)
      File "/opt/venv/lib/python3.11/site-packages/accelerate/commands/launch.py", line 603, in multi_gpu_launcher
        distrib_run.run(args)
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/run.py", line 910, in run
        elastic_launch(
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/launcher/api.py", line 138, in __call__
        return launch_agent(self._config, self._entrypoint, list(args))
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/launcher/api.py", line 269, in launch_agent
        raise ChildFailedError(
    torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
    ============================================================
    sft.py FAILED
    ------------------------------------------------------------
    Failures:
      <NO_OTHER_FAILURES>
    ------------------------------------------------------------
    Root Cause (first observed failure):
    [0]:
      time      : 2025-04-02_08:31:12
      host      : job-worker-0
      rank      : 0 (local_rank: 0)
      exitcode  : 1 (pid: 70)
      error_file: <N/A>
      traceback : To enable traceback see: https://pytorch.org/docs/stable/elastic/errors.html
    ============================================================
- name: own-excepthook-rate-limit
  source: https://github.com/allenai/OLMo/issues/550
  exit_code: 1
  label:
    contains: '429'
    reason: RateLimited
    rank: 6
    where: null
  log: |
    W0402 08:10:01.114000 1 site-packages/torch/distributed/run.py:793]
    W0402 08:10:01.114000 1 site-packages/torch/distributed/run.py:793] *****************************************
    W0402 08:10:01.114000 1 site-packages/torch/distributed/run.py:793] Setting OMP_NUM_THREADS environment variable for each process to be 1 in default, to avoid your system being overloaded, please further tune the variable for optimal performance in your application as needed.
    W0402 08:10:01.114000 1 site-packages/torch/distributed/run.py:793] *****************************************
    [2025-04-02 15:55:01] INFO     [lm.train:88, rank=0] Building evaluators
    HfHubHTTPError: 429 Client Error: Too Many Requests for url: https://huggingface.co/api/datasets/acme-eval/paths-info/bcdc
    [2025-04-02 15:55:06] CRITICAL [lm.util:158, rank=6] Uncaught HfHubHTTPError: 429 Client Error: Too Many Requests for url: https://huggingface.co/api/datasets/acme-eval/paths-info/bcdc
    W0402 08:31:12.928000 1 site-packages/torch/distributed/elastic/multiprocessing/api.py:897] Sending process 77 closing signal SIGTERM
    E0402 08:31:13.620000 1 site-packages/torch/distributed/elastic/multiprocessing/api.py:869] failed (exitcode: 1) local_rank: 6 (pid: 76) of binary: /opt/venv/bin/python
    Traceback (most recent call last):
      File "/opt/venv/bin/torchrun", line 8, in <module>
        sys.exit(main())
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/elastic/multiprocessing/errors/__init__.py", line 355, in wrapper
        return f(*args, **kwargs)
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/run.py", line 919, in main
        run(args)
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/run.py", line 910, in run
        elastic_launch(
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/launcher/api.py", line 138, in __call__
        return launch_agent(self._config, self._entrypoint, list(args))
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/launcher/api.py", line 269, in launch_agent
        raise ChildFailedError(
    torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
    ============================================================
    scripts/fit.py FAILED
    ------------------------------------------------------------
    Failures:
      <NO_OTHER_FAILURES>
    ------------------------------------------------------------
    Root Cause (first observed failure):
    [0]:
      time      : 2025-04-02_08:31:12
      host      : job-worker-0
      rank      : 6 (local_rank: 6)
      exitcode  : 1 (pid: 76)
      error_file: <N/A>
      traceback : To enable traceback see: https://pytorch.org/docs/stable/elastic/errors.html
    ============================================================
- name: torchrun-dataloader-killed-chained
  source: https://github.com/alibaba/Pai-Megatron-Patch/issues/583
  exit_code: 1
  label:
    contains: DataLoader worker
    reason: DataLoaderKilled
    rank: 0
    where: batches.py:19
  log: |
    [before the start of training step] datetime: 2025-04-02 12:45:42
    [rank0]: Traceback (most recent call last):
    [rank0]:   File "/opt/venv/lib/python3.11/site-packages/torch/utils/data/dataloader.py", line 1130, in _try_get_data
    [rank0]:     data = self._data_queue.get(timeout=timeout)
    [rank0]:   File "/usr/lib/python3.11/queue.py", line 180, in get
    [rank0]:     self.not_empty.wait(remaining)
    [rank0]:   File "/opt/venv/lib/python3.11/site-packages/torch/utils/data/_utils/signal_handling.py", line 66, in handler
    [rank0]:     _error_if_any_worker_fails()
    [rank0]: RuntimeError: DataLoader worker (pid 938) is killed by signal: Killed.

    [rank0]: The above exception was the direct cause of the following exception:

    [rank0]: Traceback (most recent call last):
    [rank0]:   File "/app/moe/pretrain.py", line 141, in <module>
    [rank0]:     pretrain()
    [rank0]:   File "/app/moe/batches.py", line 19, in get_batch
    [rank0]:     data = next(it)
    [rank0]:   File "/opt/venv/lib/python3.11/site-packages/torch/utils/data/dataloader.py", line 1143, in _try_get_data
    [rank0]:     raise RuntimeError(f'DataLoader worker (pid(s) {pids_str}) exited unexpectedly') from e
    [rank0]: RuntimeError: DataLoader worker (pid(s) 938) exited unexpectedly
    [rank0]:[W402 12:46:10.120 ProcessGroupNCCL.cpp:1250] Warning: WARNING: process group has NOT been destroyed before we destruct ProcessGroupNCCL. (function operator())
    W0402 08:31:12.928000 1 site-packages/torch/distributed/elastic/multiprocessing/api.py:897] Sending process 77 closing signal SIGTERM
    E0402 08:31:13.620000 1 site-packages/torch/distributed/elastic/multiprocessing/api.py:869] failed (exitcode: 1) local_rank: 0 (pid: 70) of binary: /opt/venv/bin/python
    Traceback (most recent call last):
      File "/opt/venv/bin/torchrun", line 8, in <module>
        sys.exit(main())
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/elastic/multiprocessing/errors/__init__.py", line 355, in wrapper
        return f(*args, **kwargs)
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/run.py", line 919, in main
        run(args)
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/run.py", line 910, in run
        elastic_launch(
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/launcher/api.py", line 138, in __call__
        return launch_agent(self._config, self._entrypoint, list(args))
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/launcher/api.py", line 269, in launch_agent
        raise ChildFailedError(
    torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
    ============================================================
    pretrain.py FAILED
    ------------------------------------------------------------
    Failures:
      <NO_OTHER_FAILURES>
    ------------------------------------------------------------
    Root Cause (first observed failure):
    [0]:
      time      : 2025-04-02_08:31:12
      host      : job-worker-0
      rank      : 0 (local_rank: 0)
      exitcode  : 1 (pid: 70)
      error_file: <N/A>
      traceback : To enable traceback see: https://pytorch.org/docs/stable/elastic/errors.html
    ============================================================
- name: nccl-watchdog-timeout
  source: https://github.com/XPixelGroup/BasicSR/issues/737
  exit_code: 1
  label:
    contains: collective operation timeout
    reason: PeerTimeout
    rank: 1
    where: null
  log: |
    iter 800 l_pix 0.021
    [rank1]:[E626 06:24:44.903881913 ProcessGroupNCCL.cpp:616] [Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=808, OpType=ALLREDUCE, NumelIn=98015, NumelOut=98015, Timeout(ms)=600000) ran for 600020 milliseconds before timing out.
    [rank1]:[E626 06:24:44.906457629 ProcessGroupNCCL.cpp:1785] [PG ID 0 PG GUID 0(default_pg) Rank 1] Exception (either an error or timeout) detected by watchdog at work: 808, last enqueued NCCL work: 811, last completed NCCL work: 807.
    [rank1]:[E626 06:24:45.1 ProcessGroupNCCL.cpp:630] [Rank 1] Some NCCL operations have failed or timed out. Due to the asynchronous nature of CUDA kernels, subsequent GPU operations might run on corrupted/incomplete data.
    [rank1]:[E626 06:24:45.2 ProcessGroupNCCL.cpp:636] [Rank 1] To avoid data inconsistency, we are taking the entire process down.
    terminate called after throwing an instance of 'c10::DistBackendError'
      what():  [PG ID 0 PG GUID 0(default_pg) Rank 1] Process group watchdog thread terminated with exception: [Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=808, OpType=ALLREDUCE, NumelIn=98015, NumelOut=98015, Timeout(ms)=600000) ran for 600020 milliseconds before timing out.
    Exception raised from checkTimeout at ../torch/csrc/distributed/c10d/ProcessGroupNCCL.cpp:618 (most recent call first):
    frame #0: c10::Error::Error(c10::SourceLocation, std::string) + 0x96 (0x1554e8b12f86 in /opt/venv/lib/python3.11/site-packages/torch/lib/libc10.so)
    frame #1: c10d::ProcessGroupNCCL::watchdogHandler() + 0x233 (0x1554e9e16333 in /opt/venv/lib/python3.11/site-packages/torch/lib/libtorch_cuda.so)
    frame #2: <unknown function> + 0xdfc74 (0x15554f329c74 in /lib64/libstdc++.so.6)
    frame #3: clone + 0x43 (0x155553e398d3 in /lib64/libc.so.6)

    W0402 08:31:12.928000 1 site-packages/torch/distributed/elastic/multiprocessing/api.py:897] Sending process 77 closing signal SIGTERM
    E0402 08:31:13.620000 1 site-packages/torch/distributed/elastic/multiprocessing/api.py:869] failed (exitcode: -6) local_rank: 1 (pid: 71) of binary: /opt/venv/bin/python
    Traceback (most recent call last):
      File "/opt/venv/bin/torchrun", line 8, in <module>
        sys.exit(main())
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/elastic/multiprocessing/errors/__init__.py", line 355, in wrapper
        return f(*args, **kwargs)
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/run.py", line 919, in main
        run(args)
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/run.py", line 910, in run
        elastic_launch(
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/launcher/api.py", line 138, in __call__
        return launch_agent(self._config, self._entrypoint, list(args))
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/launcher/api.py", line 269, in launch_agent
        raise ChildFailedError(
    torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
    ============================================================
    sr/fit.py FAILED
    ------------------------------------------------------------
    Failures:
      <NO_OTHER_FAILURES>
    ------------------------------------------------------------
    Root Cause (first observed failure):
    [0]:
      time      : 2025-04-02_08:31:12
      host      : job-worker-0
      rank      : 1 (local_rank: 1)
      exitcode  : -6 (pid: 71)
      error_file: <N/A>
      traceback : Signal 6 (SIGABRT) received by PID 71
    ============================================================
- name: keras-graph-gpu-memory
  source: https://github.com/hotosm/fAIr/issues/59
  exit_code: 1
  label:
    contains:
    - OOM when allocating
    - ResourceExhaustedError
    reason: GPUOutOfMemory
    rank: null
    where: fit.py:279
  log: "2025-04-02 08:00:01.258871: E external/local_xla/xla/stream_executor/cuda/cuda_dnn.cc:9261] Unable to register cuDNN factory: Attempting to register factory for plugin cuDNN when one has already been registered\n2025-04-02 08:00:02.101000: W tensorflow/compiler/tf2tensorrt/utils/py_utils.cc:38] TF-TRT Warning: Could not find TensorRT\nEpoch 1/20\nTraceback (most recent call last):\n  File \"/app/roofs/fit.py\", line 279, in <module>\n    history = net.fit(\n  File \"/opt/venv/lib/python3.11/site-packages/keras/utils/traceback_utils.py\", line 67, in error_handler\n    raise e.with_traceback(filtered_tb) from None\n  File \"/opt/venv/lib/python3.11/site-packages/tensorflow/python/eager/execute.py\", line 54, in quick_execute\n    tensors = pywrap_tfe.TFE_Py_Execute(ctx._handle, device_name, op_name,\ntensorflow.python.framework.errors_impl.ResourceExhaustedError: Graph execution error:\n\nOOM when allocating tensor with shape[16,64,64,64] and type float on /job:localhost/replica:0/task:0/device:GPU:0 by allocator GPU_0_bfc\n\t [[{{node model/up2/Conv2D}}]]\nHint: If you want to see a list of allocated tensors when OOM happens, add report_tensor_allocations_upon_oom to RunOptions for current allocation info. This isn't available when running in Eager mode.\n [Op:__inference_train_function_19034]\n"
- name: tensorflow-bad-alloc
  source: https://github.com/tensorflow/tensor2tensor/issues/192
  exit_code: 134
  label:
    contains: std::bad_alloc
    reason: OutOfMemory
    rank: null
    where: null
  log: |
    2025-04-02 08:00:01.258871: E external/local_xla/xla/stream_executor/cuda/cuda_dnn.cc:9261] Unable to register cuDNN factory: Attempting to register factory for plugin cuDNN when one has already been registered
    2025-04-02 08:00:02.101000: W tensorflow/compiler/tf2tensorrt/utils/py_utils.cc:38] TF-TRT Warning: Could not find TensorRT
    INFO:tensorflow:Restoring parameters from /out/model.ckpt-11984
    INFO:tensorflow:Evaluation [1/10]
    INFO:tensorflow:Evaluation [2/10]
    terminate called after throwing an instance of 'std::bad_alloc'
      what():  std::bad_alloc
    Aborted (core dumped)
- name: jax-barrier-timeout
  source: https://github.com/ayaka14732/llama-2-jax/issues/20
  exit_code: 1
  label:
    contains: Barrier timed out
    reason: PeerTimeout
    rank: null
    where: fit.py:72
  log: |
    Traceback (most recent call last):
      File "/app/fit.py", line 146, in <module>
        main()
      File "/app/fit.py", line 72, in main
        jax.distributed.initialize(addr, 4, pid)
      File "/opt/venv/lib/python3.11/site-packages/jax/_src/distributed.py", line 95, in initialize
        self.client.connect()
    jaxlib.xla_extension.XlaRuntimeError: DEADLINE_EXCEEDED: Barrier timed out. Barrier_id: PjRT_Client_Connect. Timed out task names:
    /job:jax_worker/replica:0/task:1
    /job:jax_worker/replica:0/task:3

    Additional GRPC error information from remote target unknown_target_for_coordination_leader while calling /tensorflow.CoordinationService/Barrier:
    :{"created":"@1700792.1","description":"Error received from peer ipv4:10.1.0.4:6666","grpc_status":4}
- name: jax-another-task-died
  source: https://github.com/jax-ml/jax/pull/39095
  exit_code: 134
  label:
    contains:
    - JAX distributed service detected fatal errors
    reason: PeerLost
    rank: null
    where: null
  log: |
    step 310 loss 2.2
    E0402 17:42:48.594192 104 coordination_service_agent.cc:332] Polled an error from coordination service (this can be an error from this or another task).
    F0402 17:42:48.594200 104 client.h:77] Terminating process because the JAX distributed service detected fatal errors. This most likely indicates that another task died; see the other task logs for more details. Disable Python buffering, i.e. `python -u`, to be sure to see all the previous output. absl::Status: UNAVAILABLE: Failed to send RPC to coordination service. Either the leader task was preempted/died/restarted unexpectedly or this task is experiencing network issues.
    Additional GRPC error information from remote target coordination_service while calling /tensorflow.CoordinationService/PollForError:
    :UNKNOWN:Error received from peer  {grpc_message:"Socket closed", grpc_status:14}
- name: jax-memory-with-long-buffer-list
  source: https://github.com/jax-ml/jax/issues/13428
  exit_code: 1
  label:
    contains: Out of memory
    reason: GPUOutOfMemory
    rank: null
    where: rays.py:68
  log: "Traceback (most recent call last):\n  File \"/app/nerf/fit.py\", line 288, in <module>\n    app.run(main)\n  File \"/opt/venv/lib/python3.11/site-packages/absl/app.py\", line 308, in run\n    _run_main(main, args)\n  File \"/app/nerf/rays.py\", line 68, in sample\n    t = jnp.concatenate(parts)\n  File \"/opt/venv/lib/python3.11/site-packages/jax/_src/dispatch.py\", line 895, in _execute_compiled\n    out_flat = compiled.execute(in_flat)\njaxlib.xla_extension.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 6291456 bytes.\nBufferAssignment OOM Debugging.\nBufferAssignment stats:\n             parameter allocation:    6.00MiB\n                 total allocation:   12.00MiB\nPeak buffers:\n\tBuffer 1:\n\t\tSize: 384.0KiB\n\t\tEntry Parameter Subshape: f32[256,128,3]\n\t\t==========================\n\n\tBuffer 2:\n\t\tSize: 384.0KiB\n\t\tEntry Parameter Subshape: f32[256,128,3]\n\t\t==========================\n\n\tBuffer 3:\n\t\tSize: 384.0KiB\n\t\tEntry Parameter Subshape: f32[256,128,3]\n\t\t==========================\n\n\tBuffer 4:\n\t\tSize: 384.0KiB\n\t\tEntry Parameter Subshape: f32[256,128,3]\n\t\t==========================\n\n\tBuffer 5:\n\t\tSize: 384.0KiB\n\t\tEntry Parameter Subshape: f32[256,128,3]\n\t\t==========================\n\n\tBuffer 6:\n\t\tSize: 384.0KiB\n\t\tEntry Parameter Subshape: f32[256,128,3]\n\t\t==========================\n\n\tBuffer 7:\n\t\tSize: 384.0KiB\n\t\tEntry Parameter Subshape: f32[256,128,3]\n\t\t==========================\n\n\tBuffer 8:\n\t\tSize: 384.0KiB\n\t\tEntry Parameter Subshape: f32[256,128,3]\n\t\t==========================\n\n\tBuffer 9:\n\t\tSize: 384.0KiB\n\t\tEntry Parameter Subshape: f32[256,128,3]\n\t\t==========================\n\n\tBuffer 10:\n\t\tSize: 384.0KiB\n\t\tEntry Parameter Subshape: f32[256,128,3]\n\t\t==========================\n\n\tBuffer 11:\n\t\tSize: 384.0KiB\n\t\tEntry Parameter Subshape: f32[256,128,3]\n\t\t==========================\n\n\tBuffer 12:\n\t\tSize: 384.0KiB\n\t\tEntry Parameter Subshape: f32[256,128,3]\n\t\t==========================\n\n\tBuffer 13:\n\t\tSize: 384.0KiB\n\t\tEntry Parameter Subshape: f32[256,128,3]\n\t\t==========================\n\n\tBuffer 14:\n\t\tSize: 384.0KiB\n\t\tEntry Parameter Subshape: f32[256,128,3]\n\t\t==========================\n\n\tBuffer 15:\n\t\tSize: 384.0KiB\n\t\tEntry Parameter Subshape: f32[256,128,3]\n\t\t==========================\n\n"
- name: xgboost-label-check
  source: https://github.com/bioinform/somaticseq/issues/109
  exit_code: 1
  label:
    contains: label must be in [0,1]
    reason: ReplicaFailed
    rank: null
    where: boost.py:77
  log: |+
    [12:57:48] task 1 got new rank 1
    Traceback (most recent call last):
      File "/app/boost.py", line 77, in <module>
        bst = xgb.train(params, dtrain, rounds)
      File "/opt/venv/lib/python3.11/site-packages/xgboost/training.py", line 185, in train
        bst.update(dtrain, i, obj)
      File "/opt/venv/lib/python3.11/site-packages/xgboost/core.py", line 279, in _check_call
        raise XGBoostError(py_str(_LIB.XGBGetLastError()))
    xgboost.core.XGBoostError: [12:57:49] /workspace/src/objective/regression_obj.cu:106: label must be in [0,1] for logistic regression
    Stack trace:
      [bt] (0) /opt/venv/lib/python3.11/site-packages/xgboost/lib/libxgboost.so(+0x90a4d) [0x7ed74b963520]
      [bt] (1) /opt/venv/lib/python3.11/site-packages/xgboost/lib/libxgboost.so(+0x91a4d) [0x7ed74b963521]
      [bt] (2) /opt/venv/lib/python3.11/site-packages/xgboost/lib/libxgboost.so(+0x92a4d) [0x7ed74b963522]
      [bt] (3) /opt/venv/lib/python3.11/site-packages/xgboost/lib/libxgboost.so(+0x93a4d) [0x7ed74b963523]
      [bt] (4) /opt/venv/lib/python3.11/site-packages/xgboost/lib/libxgboost.so(+0x94a4d) [0x7ed74b963524]
      [bt] (5) /opt/venv/lib/python3.11/site-packages/xgboost/lib/libxgboost.so(+0x95a4d) [0x7ed74b963525]


- name: xgboost-dmlc-abort
  source: https://github.com/dmlc/xgboost/issues/1458
  exit_code: 134
  label:
    contains: 'Check failed: tree[nid].is_leaf()'
    reason: ReplicaFailed
    rank: null
    where: null
  log: "[3]\ttrain-error:0.1123\n[11:12:47] dmlc-core/include/dmlc/logging.h:235: [11:12:47] src/tree/./updater_basemaker-inl.h:272: Check failed: tree[nid].is_leaf()\nterminate called after throwing an instance of 'dmlc::Error'\n  what():  [11:12:47] src/tree/./updater_basemaker-inl.h:272: Check failed: tree[nid].is_leaf()\n"
- name: launch-local-rank-argparse
  source: https://github.com/lmy98129/VLPD/issues/6
  exit_code: 1
  label:
    contains: unrecognized arguments
    reason: BadArguments
    rank: null
    where: null
  log: |
    /opt/venv/lib/python3.11/site-packages/torch/distributed/launch.py:181: FutureWarning: The module torch.distributed.launch is deprecated
    and will be removed in future. Use torchrun.
    Note that --use-env is set by default in torchrun.

      warnings.warn(
    usage: detect.py [-h] [--work-dir WORK_DIR] [--epochs EPOCHS]
                     [--local_rank LOCAL_RANK]
    detect.py: error: unrecognized arguments: --local-rank=1
    usage: detect.py [-h] [--work-dir WORK_DIR] [--epochs EPOCHS]
                     [--local_rank LOCAL_RANK]
    detect.py: error: unrecognized arguments: --local-rank=0
    WARNING:torch.distributed.elastic.multiprocessing.api:Sending process 77 closing signal SIGTERM
    ERROR:torch.distributed.elastic.multiprocessing.api:failed (exitcode: 2) local_rank: 0 (pid: 70) of binary: /opt/venv/bin/python
    Traceback (most recent call last):
      File "/opt/venv/bin/torchrun", line 8, in <module>
        sys.exit(main())
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/elastic/multiprocessing/errors/__init__.py", line 355, in wrapper
        return f(*args, **kwargs)
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/run.py", line 919, in main
        run(args)
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/run.py", line 910, in run
        elastic_launch(
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/launcher/api.py", line 138, in __call__
        return launch_agent(self._config, self._entrypoint, list(args))
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/launcher/api.py", line 269, in launch_agent
        raise ChildFailedError(
    torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
    ============================================================
    detect.py FAILED
    ------------------------------------------------------------
    Failures:
    [1]:
      time      : 2025-04-02_08:31:12
      host      : job-worker-0
      rank      : 1 (local_rank: 1)
      exitcode  : 2 (pid: 71)
      error_file: <N/A>
      traceback : To enable traceback see: https://pytorch.org/docs/stable/elastic/errors.html
    ------------------------------------------------------------
    Root Cause (first observed failure):
    [0]:
      time      : 2025-04-02_08:31:12
      host      : job-worker-0
      rank      : 0 (local_rank: 0)
      exitcode  : 2 (pid: 70)
      error_file: <N/A>
      traceback : To enable traceback see: https://pytorch.org/docs/stable/elastic/errors.html
    ============================================================
- name: faulthandler-segfault
  source: https://github.com/ziyanx02/Genesis-backflip/issues/2
  exit_code: 139
  label:
    contains:
    - Segmentation fault
    - SIGSEGV
    reason: ReplicaFailed
    rank: null
    where: rewards.py:88
  log: |
    Epoch 0: |          | 4540/? [07:57<00:00,  9.51it/s]Fatal Python error: Segmentation fault

    Thread 0x00007f9fb1cff700 (most recent call first):
      <no Python frame>

    Thread 0x00007fa040e2b700 (most recent call first):
      File "/usr/lib/python3.11/threading.py", line 324 in wait
      File "/opt/venv/lib/python3.11/site-packages/tensorboard/summary/writer/event_file_writer.py", line 269 in _run

    Current thread 0x00007fa2972464c0 (most recent call first):
      File "/app/walk/rewards.py", line 88 in air_time
      File "/app/walk/env.py", line 498 in reward
      File "/app/walk/fit.py", line 31 in <module>

    Extension modules: numpy.core._multiarray_umath, torch._C, yaml._yaml (total: 3)
- name: accelerate-rich-cache-denied
  source: https://github.com/bmaltais/kohya_ss/pull/974
  exit_code: 1
  label:
    contains: Permission denied
    reason: PermissionDenied
    rank: null
    where: text.py:302
  log: |
    There was a problem when trying to write in your cache folder (/home/app/.cache/huggingface/hub). You should set the environment variable TRANSFORMERS_CACHE to a writable directory.
    ╭─────────────────────────────── Traceback (most recent call last) ────────────────────────────────╮
    │ /app/lora.py:783 in <module>                                                                     │
    │                                                                                                  │
    │   782 │                                                                                          │
    │ ❱ 783 │   fit(args)                                                                              │
    │   784 │                                                                                          │
    │                                                                                                  │
    │ /app/lib/text.py:302 in load_tokenizer                                                           │
    │                                                                                                  │
    │   301 │                                                                                          │
    │ ❱ 302 │   CLIPTokenizer.from_pretrained(NAME)                                                    │
    │   303 │                                                                                          │
    │                                                                                                  │
    │ /usr/lib/python3.11/os.py:225 in makedirs                                                        │
    │                                                                                                  │
    │   224 │                                                                                          │
    │ ❱ 225 │   mkdir(name, mode)                                                                      │
    │   226 │                                                                                          │
    │                                                                                                  │
    ╰──────────────────────────────────────────────────────────────────────────────────────────────────╯
    PermissionError: [Errno 13] Permission denied: '/home/app/.cache/huggingface'
    ╭─────────────────────────────── Traceback (most recent call last) ────────────────────────────────╮
    │ /opt/venv/bin/accelerate:8 in <module>                                                           │
    │                                                                                                  │
    │   7 │                                                                                            │
    │ ❱ 8 │   sys.exit(main())                                                                         │
    │   9 │                                                                                            │
    │                                                                                                  │
    │ /opt/venv/lib/python3.11/site-packages/accelerate/commands/accelerate_cli.py:48 in main          │
    │                                                                                                  │
    │   47 │                                                                                           │
    │ ❱ 48 │   args.func(args)                                                                         │
    │   49 │                                                                                           │
    │                                                                                                  │
    │ /opt/venv/lib/python3.11/site-packages/accelerate/commands/launch.py:580 in simple_launcher      │
    │                                                                                                  │
    │   579 │                                                                                          │
    │ ❱ 580 │   raise subprocess.CalledProcessError(returncode=process.returncode, cmd=cmd)            │
    │   581 │                                                                                          │
    │                                                                                                  │
    ╰──────────────────────────────────────────────────────────────────────────────────────────────────╯
    CalledProcessError: Command '['/opt/venv/bin/python', 'lora.py', '--output_dir=/out']' returned
    non-zero exit status 1.
- name: record-summary-only-nccl-shm
  source: https://github.com/AI-Hypercomputer/xpk/pull/965
  exit_code: 1
  label:
    contains:
    - NCCL error
    - shared memory segment
    reason: SharedMemoryFull
    rank: 0
    where: seeds.py:140
  log: |
    W0402 08:10:01.114000 1 site-packages/torch/distributed/run.py:793]
    W0402 08:10:01.114000 1 site-packages/torch/distributed/run.py:793] *****************************************
    W0402 08:10:01.114000 1 site-packages/torch/distributed/run.py:793] Setting OMP_NUM_THREADS environment variable for each process to be 1 in default, to avoid your system being overloaded, please further tune the variable for optimal performance in your application as needed.
    W0402 08:10:01.114000 1 site-packages/torch/distributed/run.py:793] *****************************************
    W0402 08:31:12.928000 1 site-packages/torch/distributed/elastic/multiprocessing/api.py:897] Sending process 77 closing signal SIGTERM
    E0402 08:31:13.620000 1 site-packages/torch/distributed/elastic/multiprocessing/api.py:869] failed (exitcode: 1) local_rank: 0 (pid: 70) of binary: /opt/venv/bin/python
    Traceback (most recent call last):
      File "/opt/venv/bin/torchrun", line 8, in <module>
        sys.exit(main())
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/elastic/multiprocessing/errors/__init__.py", line 355, in wrapper
        return f(*args, **kwargs)
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/run.py", line 919, in main
        run(args)
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/run.py", line 910, in run
        elastic_launch(
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/launcher/api.py", line 138, in __call__
        return launch_agent(self._config, self._entrypoint, list(args))
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/launcher/api.py", line 269, in launch_agent
        raise ChildFailedError(
    torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
    ============================================================
    titan.fit FAILED
    ------------------------------------------------------------
    Failures:
      <NO_OTHER_FAILURES>
    ------------------------------------------------------------
    Root Cause (first observed failure):
    [0]:
      time      : 2025-04-02_08:31:12
      host      : job-worker-0
      rank      : 0 (local_rank: 0)
      exitcode  : 1 (pid: 70)
      error_file: /tmp/torchelastic_k2v9/none_x1/attempt_0/0/error.json
      traceback : Traceback (most recent call last):
        File "/opt/venv/lib/python3.11/site-packages/torch/distributed/elastic/multiprocessing/errors/__init__.py", line 355, in wrapper
          return f(*args, **kwargs)
        File "/app/titan/fit.py", line 112, in __init__
          seed_all(mesh)
        File "/app/titan/seeds.py", line 140, in seed_all
          torch.distributed.broadcast(seed, src=0)
        File "/opt/venv/lib/python3.11/site-packages/torch/distributed/c10d_logger.py", line 83, in wrapper
          return func(*args, **kwargs)
      torch.distributed.DistBackendError: NCCL error in: ../torch/csrc/distributed/c10d/NCCLUtils.hpp:317, unhandled system error (run with NCCL_DEBUG=INFO for details), NCCL version 2.21.5
      ncclSystemError: System call (e.g. socket, malloc) or external library call failed or device error.
      Last error:
      Error while creating shared memory segment /dev/shm/nccl-WU88OE (size 9637888), error: No space left on device (28)

    ============================================================
- name: horovod-shm-only-in-nccl-warning
  source: https://github.com/NVIDIA/nccl/issues/290
  exit_code: 1
  label:
    contains:
    - ncclCommInitRank failed
    - shared memory segment
    - posix_fallocate
    reason: SharedMemoryFull
    rank: null
    where: digits.py:163
  log: "gpu2:2145:2555 [3] NCCL INFO Ring 00 : 3[3e000] -> 2[3d000] via direct shared memory\n\ngpu2:2143:2561 [1] include/shm.h:28 NCCL WARN Call to posix_fallocate failed : No space left on device\ngpu2:2143:2561 [1] NCCL INFO include/shm.h:41 -> 2\n\ngpu2:2143:2561 [1] include/shm.h:48 NCCL WARN Error while creating shared memory segment nccl-shm-recv-1462445a-1-2-3 (size 9637888)\nTraceback (most recent call last):\n  File \"digits.py\", line 163, in main\n    sess.run(step)\n  File \"/opt/venv/lib/python3.11/site-packages/tensorflow/python/client/session.py\", line 1384, in _do_call\n    raise type(e)(node_def, op, message)\ntensorflow.python.framework.errors_impl.UnknownError: ncclCommInitRank failed: unhandled system error\n\t [[node HorovodAllreduce_0]]\n--------------------------------------------------------------------------\nPrimary job  terminated normally, but 1 process returned\na non-zero exit code. Per user-direction, the job has been aborted.\n--------------------------------------------------------------------------\n--------------------------------------------------------------------------\nmpirun detected that one or more processes exited with non-zero status, thus causing\nthe job to be terminated. The first process to do so was:\n\n  Process name: [[29973,1],1]\n  Exit code:    1\n--------------------------------------------------------------------------\n"
- name: torchrun-agent-port-in-use
  source: https://github.com/meta-pytorch/torchtune/issues/1025
  exit_code: 1
  label:
    contains: failed to listen
    reason: AddressInUse
    rank: null
    where: null
  log: |
    W0402 08:10:01.114000 1 site-packages/torch/distributed/run.py:793]
    W0402 08:10:01.114000 1 site-packages/torch/distributed/run.py:793] *****************************************
    W0402 08:10:01.114000 1 site-packages/torch/distributed/run.py:793] Setting OMP_NUM_THREADS environment variable for each process to be 1 in default, to avoid your system being overloaded, please further tune the variable for optimal performance in your application as needed.
    W0402 08:10:01.114000 1 site-packages/torch/distributed/run.py:793] *****************************************
    [W socket.cpp:426] [c10d] The server socket has failed to bind to [::]:29500 (errno: 98 - Address already in use).
    [E socket.cpp:462] [c10d] The server socket has failed to listen on any local network address.
    Traceback (most recent call last):
      File "/opt/venv/bin/torchrun", line 8, in <module>
        sys.exit(main())
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/elastic/multiprocessing/errors/__init__.py", line 355, in wrapper
        return f(*args, **kwargs)
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/run.py", line 919, in main
        run(args)
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/run.py", line 910, in run
        elastic_launch(
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/launcher/api.py", line 138, in __call__
        return launch_agent(self._config, self._entrypoint, list(args))
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/elastic/rendezvous/static_tcp_rendezvous.py", line 67, in next_rendezvous
        self._store = TCPStore(  # type: ignore[call-arg]
    torch.distributed.DistNetworkError: The server socket has failed to listen on any local network address. The server socket has failed to bind to [::]:29500 (errno: 98 - Address already in use).
- name: nvlink-abort-after-another-abort
  source: https://github.com/pytorch/pytorch/issues/58155
  exit_code: 134
  label:
    contains: uncorrectable NVLink error
    reason: GPUFault
    rank: null
    where: null
  log: |
    epoch 41 step 100 ppl 12.2
    terminate called after throwing an instance of 'std::system_error'
      what():  Transport endpoint is not connected
    terminate called after throwing an instance of 'c10::Error'
      what():  CUDA error: uncorrectable NVLink error detected during the execution
    Exception raised from create_event_internal at /pytorch/c10/cuda/CUDACachingAllocator.cpp:733 (most recent call first):
    frame #0: c10::Error::Error(c10::SourceLocation, std::string) + 0x96 (0x1554e8b12f86 in /opt/venv/lib/python3.11/site-packages/torch/lib/libc10.so)
    frame #1: c10d::ProcessGroupNCCL::watchdogHandler() + 0x233 (0x1554e9e16333 in /opt/venv/lib/python3.11/site-packages/torch/lib/libtorch_cuda.so)
    frame #2: <unknown function> + 0xdfc74 (0x15554f329c74 in /lib64/libstdc++.so.6)
    frame #3: clone + 0x43 (0x155553e398d3 in /lib64/libc.so.6)
- name: lightning-nccl-remote-error
  source: https://github.com/NVIDIA/nccl/issues/2076
  exit_code: 1
  label:
    contains:
    - remote process exit
    - Connection reset by peer
    reason: PeerLost
    rank: 4
    where: main.py:203
  log: |
    GPU available: True (cuda), used: True
    Initializing distributed: GLOBAL_RANK: 4, MEMBER: 5/8
    [rank4]: Traceback (most recent call last):
    [rank4]:   File "/app/shapes/main.py", line 203, in <module>
    [rank4]:     trainer.fit(net, datamodule=data)
    [rank4]:   File "/opt/venv/lib/python3.11/site-packages/pytorch_lightning/trainer/call.py", line 38, in _call_and_handle_interrupt
    [rank4]:     return trainer_fn(*args, **kwargs)
    [rank4]:   File "/opt/venv/lib/python3.11/site-packages/torch/distributed/distributed_c10d.py", line 2421, in broadcast
    [rank4]:     work = group.broadcast([tensor], opts)
    [rank4]: torch.distributed.DistBackendError: NCCL error in: /pytorch/torch/csrc/distributed/c10d/NCCLUtils.hpp:268, remote process exited or there was a network error, NCCL version 2.21.5
    [rank4]: ncclRemoteError: A call failed possibly due to a network error or a remote process exiting prematurely.
    [rank4]: Last error:
    [rank4]: socketProgressOpt: Call to recv from 10.2.0.7<33759> failed : Connection reset by peer
- name: accelerate-interleaved-ranks
  source: https://github.com/zai-org/CogVideo/issues/775
  exit_code: 1
  label:
    contains: unscale FP16 gradients
    reason: ReplicaFailed
    rank:
    - 0
    - 1
    where: loop.py:434
  log: |
    Detected kernel version 5.4.0, which is below the recommended minimum of 5.5.0; this can cause the process to hang.
    [rank1]: Traceback (most recent call last):
    [rank1]:   File "/app/video/fit.py", line 19, in <module>
    [rank0]: Traceback (most recent call last):
    [rank0]:   File "/app/video/fit.py", line 19, in <module>
    [rank0]:     main()
    [rank1]:     main()
    [rank1]:   File "/app/video/loop.py", line 434, in epoch
    [rank0]:   File "/app/video/loop.py", line 434, in epoch
    [rank0]:     norm = accelerator.clip_grad_norm_(params, 1.0)
    [rank0]:   File "/opt/venv/lib/python3.11/site-packages/accelerate/accelerator.py", line 2453, in unscale_gradients
    [rank1]:     norm = accelerator.clip_grad_norm_(params, 1.0)
    [rank1]:   File "/opt/venv/lib/python3.11/site-packages/accelerate/accelerator.py", line 2453, in unscale_gradients
    [rank0]:     self.scaler.unscale_(opt)
    [rank0]:   File "/opt/venv/lib/python3.11/site-packages/torch/amp/grad_scaler.py", line 260, in _unscale_grads_
    [rank0]:     raise ValueError("Attempting to unscale FP16 gradients.")
    [rank1]:     self.scaler.unscale_(opt)
    [rank1]:   File "/opt/venv/lib/python3.11/site-packages/torch/amp/grad_scaler.py", line 260, in _unscale_grads_
    [rank0]: ValueError: Attempting to unscale FP16 gradients.
    [rank1]:     raise ValueError("Attempting to unscale FP16 gradients.")
    [rank1]: ValueError: Attempting to unscale FP16 gradients.
    Steps:   0%|          | 0/800 [00:03<?, ?it/s]
    wandb: Find logs at: wandb/run-1/logs
    W0402 08:31:12.928000 1 site-packages/torch/distributed/elastic/multiprocessing/api.py:897] Sending process 77 closing signal SIGTERM
    E0402 08:31:13.620000 1 site-packages/torch/distributed/elastic/multiprocessing/api.py:869] failed (exitcode: 1) local_rank: 0 (pid: 70) of binary: /opt/venv/bin/python
    Traceback (most recent call last):
      File "/opt/venv/bin/accelerate", line 8, in <module>
        sys.exit(main())
      File "/opt/venv/lib/python3.11/site-packages/accelerate/commands/accelerate_cli.py", line 48, in main
        args.func(args)
      File "/opt/venv/lib/python3.11/site-packages/accelerate/commands/launch.py", line 910, in launch_command
        multi_gpu_launcher(args)
      File "/opt/venv/lib/python3.11/site-packages/accelerate/commands/launch.py", line 603, in multi_gpu_launcher
        distrib_run.run(args)
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/run.py", line 910, in run
        elastic_launch(
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/launcher/api.py", line 138, in __call__
        return launch_agent(self._config, self._entrypoint, list(args))
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/launcher/api.py", line 269, in launch_agent
        raise ChildFailedError(
    torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
    ============================================================
    video/fit.py FAILED
    ------------------------------------------------------------
    Failures:
    [1]:
      time      : 2025-04-02_08:31:12
      host      : job-worker-0
      rank      : 1 (local_rank: 1)
      exitcode  : 1 (pid: 71)
      error_file: <N/A>
      traceback : To enable traceback see: https://pytorch.org/docs/stable/elastic/errors.html
    ------------------------------------------------------------
    Root Cause (first observed failure):
    [0]:
      time      : 2025-04-02_08:31:12
      host      : job-worker-0
      rank      : 0 (local_rank: 0)
      exitcode  : 1 (pid: 70)
      error_file: <N/A>
      traceback : To enable traceback see: https://pytorch.org/docs/stable/elastic/errors.html
    ============================================================
- name: deepspeed-untagged-ranks-garbled
  source: https://github.com/deepspeedai/DeepSpeed/issues/1846
  exit_code: 1
  label:
    contains: cannot open shared object file
    reason:
    - ModuleMissing
    - ReplicaFailed
    rank: null
    where: neo.py:90
  log: |
    Traceback (most recent call last):
    Traceback (most recent call last):
      File "/app/neo.py", line 90, in <module>
      File "/app/neo.py", line 90, in <module>
            trainer.train()trainer.train()

      File "/opt/venv/lib/python3.11/site-packages/deepspeed/__init__.py", line 119, in initialize
      File "/opt/venv/lib/python3.11/site-packages/deepspeed/__init__.py", line 119, in initialize
            engine = DeepSpeedEngine(args=args,engine = DeepSpeedEngine(args=args,

      File "/opt/venv/lib/python3.11/site-packages/torch/utils/cpp_extension.py", line 1936, in _import_module_from_library
      File "/opt/venv/lib/python3.11/site-packages/torch/utils/cpp_extension.py", line 1936, in _import_module_from_library
            module = importlib.util.module_from_spec(spec)module = importlib.util.module_from_spec(spec)

    ImportErrorImportError: : /root/.cache/torch_extensions/py311_cu121/cpu_adam/cpu_adam.so: cannot open shared object file: No such file or directory/root/.cache/torch_extensions/py311_cu121/cpu_adam/cpu_adam.so: cannot open shared object file: No such file or directory

    [2025-04-02 07:59:27,351] [INFO] [launch.py:428:sigkill_handler] Killing subprocess 214
    [2025-04-02 07:59:27,354] [INFO] [launch.py:428:sigkill_handler] Killing subprocess 215
    [2025-04-02 07:59:27,354] [ERROR] [launch.py:434:sigkill_handler] ['/opt/venv/bin/python', '-u', 'neo.py', '--local_rank=1', '--deepspeed', 'conf/zero2.json', '--output_dir', '/out'] exits with return code = 1
- name: store-barrier-timeout-old-torchrun
  source: https://github.com/huggingface/accelerate/issues/157
  exit_code: 1
  label:
    contains: Timed out initializing process group
    reason: PeerTimeout
    rank: 6
    where: tts.py:22
  log: |
    Traceback (most recent call last):
      File "/app/tts.py", line 22, in <module>
        acc = Accelerator()
      File "/opt/venv/lib/python3.11/site-packages/accelerate/state.py", line 178, in __init__
        torch.distributed.init_process_group(backend="nccl")
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/distributed_c10d.py", line 222, in _store_based_barrier
        rank, store_key, world_size, worker_count, timeout))
    RuntimeError: Timed out initializing process group in store based barrier on rank: 6, for key: store_based_barrier_key:1 (world_size=8, worker_count=7, timeout=0:30:00)
    WARNING:torch.distributed.elastic.multiprocessing.api:Sending process 77 closing signal SIGTERM
    ERROR:torch.distributed.elastic.multiprocessing.api:failed (exitcode: 1) local_rank: 6 (pid: 76) of binary: /opt/venv/bin/python
    Traceback (most recent call last):
      File "/opt/venv/bin/torchrun", line 8, in <module>
        sys.exit(main())
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/elastic/multiprocessing/errors/__init__.py", line 355, in wrapper
        return f(*args, **kwargs)
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/run.py", line 919, in main
        run(args)
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/run.py", line 910, in run
        elastic_launch(
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/launcher/api.py", line 138, in __call__
        return launch_agent(self._config, self._entrypoint, list(args))
      File "/opt/venv/lib/python3.11/site-packages/torch/distributed/launcher/api.py", line 269, in launch_agent
        raise ChildFailedError(
    torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
    ============================================================
    tts.py FAILED
    ------------------------------------------------------------
    Failures:
      <NO_OTHER_FAILURES>
    ------------------------------------------------------------
    Root Cause (first observed failure):
    [0]:
      time      : 2025-04-02_08:31:12
      host      : job-worker-0
      rank      : 6 (local_rank: 6)
      exitcode  : 1 (pid: 76)
      error_file: <N/A>
      traceback : To enable traceback see: https://pytorch.org/docs/stable/elastic/errors.html
    ============================================================
