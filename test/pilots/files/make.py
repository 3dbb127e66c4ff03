"""Writes the small random pilots in this directory with real Keras. Run it with TensorFlow 2.15, then with Keras 3."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

OUTPUT_DIRECTORY = Path(__file__).parent


def build_pilot(shape=(120, 160, 3), categorical=False, memory=False):
    inputs = [layers.Input(shape, name="img_in")]
    x = layers.Conv2D(4, 5, strides=2, activation="relu", name="conv2d_1")(inputs[0])
    x = layers.BatchNormalization()(layers.Dropout(0.2)(x))
    x = layers.Conv2D(3, (5, 4), strides=3, padding="same", activation="relu", name="conv2d_2")(x)
    x = layers.Flatten()(layers.MaxPooling2D(3, padding="same")(x))
    if memory:
        inputs.append(layers.Input((6,), name="mem_in"))
        x = layers.Concatenate()([x, inputs[1]])
    x = layers.Dense(12, activation="tanh", name="dense_1")(x)
    heads = {"angle_out": 15, "throttle_out": 20} if categorical else {"n_outputs0": 1, "n_outputs1": 1}
    output_activation = "softmax" if categorical else None
    model = keras.Model(
        inputs, [layers.Dense(size, activation=output_activation, name=name)(x) for name, size in heads.items()]
    )
    rng = np.random.default_rng(0)
    model.set_weights([rng.uniform(-0.2, 0.2, weight.shape) + ("variance" in weight.name) for weight in model.weights])
    return model


def save_tflite(model, name, weights=None):
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if weights:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.target_spec.supported_types = [tf.float16] if weights == "half" else []
    (OUTPUT_DIRECTORY / name).write_bytes(converter.convert())


keras_major = keras.__version__[0]
build_pilot().save(OUTPUT_DIRECTORY / f"linear_keras{keras_major}.h5")
build_pilot().save(OUTPUT_DIRECTORY / f"linear_keras{keras_major}.keras")
if keras_major == "2":
    build_pilot(memory=True).save(OUTPUT_DIRECTORY / "memory.keras")
    save_tflite(build_pilot(), "linear.tflite")
    save_tflite(build_pilot(), "half.tflite", "half")
    save_tflite(build_pilot(), "quantized.tflite", "integer")
    save_tflite(build_pilot(categorical=True), "categorical.tflite")
    save_tflite(build_pilot((224, 224, 3)), "large.tflite")
    save_tflite(build_pilot((80, 160, 3)), "short.tflite")
    save_tflite(build_pilot((120, 160, 1)), "gray.tflite")
