"""Trains a Keras model under ParameterServerStrategy. Nothing in it knows whether its tasks are Runnel's.

It is the chief of the cluster in TF_CONFIG, and saves a checkpoint into the folder that its argument names,
which every task must reach. run.sh starts such a cluster.
"""

import sys

import keras
import numpy as np
import tensorflow as tf

# With spare width, training does not stick in a local minimum.
USERS, FILMS, TASTES, WIDTH = 200, 300, 4, 8
BATCH, STEPS_A_CALL, CALLS_AN_EPOCH, EPOCHS = 256, 25, 12, 8
NOISE = 0.1


def ratings(count: int, seed: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Made-up ratings: how well a film suits a user's tastes, and some noise."""
    world, dice = np.random.default_rng(0), np.random.default_rng(seed)
    likes, traits = world.normal(size=(USERS, TASTES)), world.normal(size=(FILMS, TASTES))
    user, film = dice.integers(USERS, size=count), dice.integers(FILMS, size=count)
    rating = (likes[user] * traits[film]).mean(1) + dice.normal(0, NOISE, count)
    return {"user": user, "film": film}, rating.astype(np.float32)


def build_model() -> keras.Model:
    inputs = {name: keras.Input((), dtype="int64", name=name) for name in ("user", "film")}
    likes = keras.layers.Embedding(USERS, WIDTH)(inputs["user"])
    traits = keras.layers.Embedding(FILMS, WIDTH)(inputs["film"])
    return keras.Model(inputs, keras.layers.Dense(1)(likes * traits)[:, 0])


def training_batches() -> tf.data.Dataset:
    examples = tf.data.Dataset.from_tensor_slices(ratings(200_000, seed=1))
    return examples.shuffle(10_000).repeat().batch(BATCH).prefetch(2)


def main() -> None:
    strategy = tf.distribute.ParameterServerStrategy(tf.distribute.cluster_resolver.TFConfigClusterResolver())
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    keras.utils.set_random_seed(0)
    with strategy.scope():
        model = build_model()
        optimizer = keras.optimizers.Adam(
            keras.optimizers.schedules.CosineDecay(0.03, STEPS_A_CALL * CALLS_AN_EPOCH * EPOCHS)
        )
        optimizer.build(model.trainable_variables)

    def loss_of(features: dict[str, tf.Tensor], rating: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(tf.square(model(features) - rating))

    def step(features: dict[str, tf.Tensor], rating: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            loss = loss_of(features, rating)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)

    # Many steps in one call keep the client out of the way.
    @tf.function
    def steps(batches: tf.data.Iterator) -> None:
        for _ in tf.range(STEPS_A_CALL):
            strategy.run(step, next(batches))

    evaluate = tf.function(loss_of)
    held_out = tf.nest.map_structure(tf.constant, ratings(20_000, seed=2))
    batches = iter(coordinator.create_per_worker_dataset(training_batches))
    for epoch in range(EPOCHS):
        for _ in range(CALLS_AN_EPOCH):
            coordinator.schedule(steps, (batches,))
        coordinator.join()
        print(f"epoch {epoch + 1}: held-out loss {coordinator.schedule(evaluate, held_out).fetch():.4f}")
    weights = [variable.value for variable in model.variables]
    print("saved", tf.train.Checkpoint(weights=weights).save(f"{sys.argv[1]}/model"))


if __name__ == "__main__":
    main()
