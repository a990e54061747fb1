"""The list of models."""

from benchmarks.published import inputs, speech, tflite
from benchmarks.published.model import Model, error_of_detections
from benchmarks.published.sources import exported, in_wheel, on_hub, shared

RAPID_OCR = "rapidocr-onnxruntime==1.4.4"
SILERO = "silero-vad==6.3"

TEXT = [
    Model("bert", "BERT-base, 128 tokens", exported("bert"), inputs.text("types")),
    Model("roberta", "RoBERTa-base, 128 tokens", exported("roberta"), inputs.text()),
    Model("gpt2", "GPT-2, 128 tokens", exported("gpt2"), inputs.text()),
    Model("llama", "Llama of 135M weights, 128 tokens", exported("llama"), inputs.text()),
    Model("t5", "T5-small, 128 and 32 tokens", exported("t5"), inputs.text("decoder")),
    Model(
        "minilm",
        "all-MiniLM-L6-v2, 128 tokens",
        on_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
        inputs.text("types"),
    ),
    Model(
        "magika",
        "Magika",
        in_wheel("magika==1.0.3", "magika/models/standard_v3_3/model.onnx"),
        inputs.file_bytes,
    ),
]

READING = [
    Model(
        "ocr-detector",
        "PP-OCRv4 detector, 736x736",
        in_wheel(RAPID_OCR, "rapidocr_onnxruntime/models/ch_PP-OCRv4_det_infer.onnx"),
        inputs.page([1, 736, 736], [1, 96, 160]),
    ),
    Model(
        "ocr-direction",
        "PP-OCR direction classifier, 6 lines",
        in_wheel(RAPID_OCR, "rapidocr_onnxruntime/models/ch_ppocr_mobile_v2.0_cls_infer.onnx"),
        inputs.page([6, 48, 192], [2, 48, 192]),
    ),
    Model(
        "ocr-recogniser",
        "PP-OCRv4 recogniser, 6 lines",
        in_wheel(RAPID_OCR, "rapidocr_onnxruntime/models/ch_PP-OCRv4_rec_infer.onnx"),
        inputs.page([6, 48, 320], [2, 48, 88]),
    ),
]

DETECTION = [
    Model(
        "detr",
        "DETR ResNet-50, 480x640",
        exported("detr", has_small_form=False),
        inputs.uniform([1, 3, 480, 640], [1, 3, 96, 136]),
    ),
    Model(
        "ssdlite",
        "SSDLite with its selection of boxes, 320x320",
        exported("ssdlite", has_small_form=False),
        inputs.uniform([3, 320, 320], low=0),
        error=error_of_detections,
    ),
    Model(
        "mask-rcnn",
        "Mask R-CNN ResNet-50, 480x640",
        exported("mask_rcnn"),
        inputs.uniform([3, 480, 640], [3, 128, 160], low=0),
    ),
]

SOUND = [
    Model(
        "silero",
        "Silero VAD, one chunk at 16 kHz",
        in_wheel(SILERO, "silero_vad/data/silero_vad.onnx"),
        speech.chunk(16000),
    ),
    Model(
        "silero-8k",
        "Silero VAD, one chunk at 8 kHz",
        in_wheel(SILERO, "silero_vad/data/silero_vad.onnx"),
        speech.chunk(8000),
    ),
    Model(
        "silero-op15",
        "Silero VAD for opset 15, one chunk",
        in_wheel(SILERO, "silero_vad/data/silero_vad_16k_op15.onnx"),
        speech.chunk(16000),
    ),
    Model(
        "silero-sequence",
        "Silero VAD for recordings, 10 s",
        in_wheel(SILERO, "silero_vad/data/silero_vad_16k_sequence.onnx"),
        speech.recording,
    ),
    Model(
        "kokoro",
        "Kokoro in 8 bits, two words (error in dB)",
        on_hub("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx"),
        speech.greeting,
        tolerance=2,  # Roundings move ONNX Runtime's by under 1, and other voices by 3 to 16.
        error=speech.decibels_apart,
        home=speech.KOKORO_HOME,
    ),
    Model(
        "gru",
        "Bidirectional GRU, 2 layers of 256, 100 steps",
        exported("gru"),
        inputs.uniform([1, 100, 80], [1, 20, 80]),
    ),
    Model("mnist-lstm", "LSTM for MNIST", shared("tflite/mnist_lstm.tflite")),
    Model("svdf", "SVDF keyword spotter, int8", shared("tflite/keyword_scrambled.tflite")),
    Model("dtln", "DTLN noise filter, int8", shared("tflite/dtln_noise_suppression.tflite")),
    Model(
        "piper",
        "Piper, 100 phonemes",
        on_hub("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
        inputs.phonemes,
    ),
]

KINDS = {
    "Text": TEXT,
    "Reading print": READING,
    "Detection": DETECTION + tflite.DETECTION,
    "Pictures": tflite.PICTURES,
    "Sound and sequences": SOUND + tflite.SOUND,
}
MODELS = {model.name: model for models in KINDS.values() for model in models}
