"""Trains a small convnet eagerly with a tape."""
import keras
import tensorflow as tf

model = keras.Sequential(
    [keras.Input((16, 16, 1)), keras.layers.Conv2D(4, 3), keras.layers.Flatten(), keras.layers.Dense(2)]
)
optimizer = keras.optimizers.Adam()


def step():
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(model(tf.random.uniform((8, 16, 16, 1))) ** 2)
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
