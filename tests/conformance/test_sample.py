"""A fixed sample of the node tests. `make conformance` runs them all."""

import pytest
from node_tests import PASSED, REFUSED, node_tests, run_test

PASSING = """
add_uint8 argmax_keepdims_random_select_last_index attention_4d_causal_fp16 averagepool_2d_same_lower
batchnorm_epsilon_training_mode bitshift_right_uint64 cast_FLOAT_to_BFLOAT16 cast_DOUBLE_to_FLOAT16 col2im_pads
convtranspose_output_shape cumsum_1d_reverse_exclusive deform_conv_with_mask_bias depthtospace_crd_mode_example
det_nd dynamicquantizelinear einsum_batch_diagonal gathernd_example_int32_batch_dim1 geglu_tanh gemm_all_attributes
gridsample_bicubic gru_seq_length if layer_normalization_3d_axis1_epsilon_expanded loop11 lstm_with_peepholes
logsoftmax_small_log_probability_float32_axis_1_expanded maxpool_with_argmax_2d_precomputed_strides
maxunpool_export_with_output_shape melweightmatrix mod_mixed_sign_int64 onehot_negative_indices
pow_types_int32_float32 qlinearconv quantizelinear_blocked_asymmetric range_float_type_positive_delta_expanded
reduce_log_sum_exp_empty_set reflect_pad resize_downsample_sizes_cubic_antialias resize_tf_crop_and_resize
reversesequence_batch roialign_aligned_true rotary_embedding_interleaved scan9_sum scan_sum scatternd_mean
sce_mean_weight_ii_3d slice_neg_steps split_1d_uneven_split_opset18 stft_with_window tensorscatter_circular
top_k_same_values tril_neg if_seq if_opt split_to_sequence_1 split_to_sequence_nokeepdims ai_onnx_ml_binarizer
compress_default_axis nonmaxsuppression_two_batches unique_not_sorted_without_axis
""".split()  # noqa: SIM905

REFUSALS = {
    "bernoulli": "random",
    "cast_FLOAT_to_FLOAT8E4M3FN": "float8e4m3fn",
    "identity_sequence": "sequences",
    "string_concat": "strings",
}


@pytest.mark.parametrize("target", ["host", "npu16"])
@pytest.mark.parametrize("name", PASSING)
def test_passes(name, target):
    verdict, detail = run_test(node_tests()[f"test_{name}"], target)
    assert verdict == PASSED, detail


@pytest.mark.parametrize("name", REFUSALS)
def test_is_refused(name):
    verdict, detail = run_test(node_tests()[f"test_{name}"], "host")
    assert verdict == REFUSED and REFUSALS[name] in detail
