"""Fit a linear model to generated data, with ParameterServerStrategy.

Every role runs this file, and learns its part from TF_CONFIG. The Workers and the PS only
serve. The Chief sends steps to whichever Worker is free, and reports.
"""

import tensorflow as tf

FEATURES = 8
ROUNDS = 4
STEPS_PER_ROUND = 10


def serve(resolver):
    cluster = resolver.cluster_spec()
    tf.distribute.Server(cluster, resolver.task_type, resolver.task_id, protocol="grpc").join()


def coordinate(resolver):
    strategy = tf.distribute.ParameterServerStrategy(resolver)
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    with strategy.scope():
        weights = tf.Variable(tf.zeros(FEATURES))

    @tf.function
    def train_step():
        inputs = tf.random.normal((128, FEATURES))
        targets = tf.linalg.matvec(inputs, tf.linspace(-1.0, 1.0, FEATURES))
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((tf.linalg.matvec(inputs, weights) - targets) ** 2)
        weights.assign_sub(0.05 * tape.gradient(loss, weights))
        tf.print("ran a step")  # in the log of the Worker that did
        return loss

    print(f"the weights live on {weights.device}", flush=True)
    for done in range(1, ROUNDS + 1):
        losses = coordinator.fetch(
            [coordinator.schedule(train_step) for _ in range(STEPS_PER_ROUND)]
        )
        print(f"step {done * STEPS_PER_ROUND} loss {sum(losses) / len(losses):.4f}", flush=True)


def main():
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    if resolver.task_type == "chief":
        coordinate(resolver)
    else:
        serve(resolver)


if __name__ == "__main__":
    main()
