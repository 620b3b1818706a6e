"""Fit a linear model to generated data, with MultiWorkerMirroredStrategy.

Nothing here is particular to Drawbar: TensorFlow finds its peers through TF_CONFIG.
The loop is written out because Keras 3's `fit` does not work under this strategy.
"""

import hashlib

import numpy as np
import tensorflow as tf

FEATURES = 8
STEPS = 40


def batch(step, rank):
    """Each worker gets its own data."""
    inputs = np.random.default_rng([step, rank]).normal(size=(128, FEATURES))
    return inputs.astype("float32"), (inputs @ np.linspace(-1, 1, FEATURES)).astype("float32")


def main():
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    rank = strategy.cluster_resolver.task_id or 0
    with strategy.scope():
        # With this aggregation, an update is the mean of all workers' updates.
        weights = tf.Variable(tf.zeros(FEATURES), aggregation=tf.VariableAggregation.MEAN)

    def learn(inputs, targets):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((tf.linalg.matvec(inputs, weights) - targets) ** 2)
        weights.assign_sub(0.05 * tape.gradient(loss, weights))
        return loss

    train_step = tf.function(lambda *data: strategy.run(learn, data))
    for step in range(1, STEPS + 1):
        loss = train_step(*batch(step, rank))
        if step == 1 or step % 10 == 0:
            print(f"rank {rank} step {step} loss {float(loss):.4f}", flush=True)

    digest = hashlib.sha256(weights.numpy().tobytes()).hexdigest()[:12]
    print(f"rank {rank} weights {digest}", flush=True)


if __name__ == "__main__":
    main()
