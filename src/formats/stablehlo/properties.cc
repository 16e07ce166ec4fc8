#include "formats/stablehlo/properties.h"

#include <algorithm>

namespace runnel::stablehlo {
namespace {

// A version has the attributes of its own row and of those before it.
struct PropertyRow {
  std::string_view op;
  char since;
  std::string_view names;
  char until = '9';
};

constexpr std::string_view kConvolutionNames =
    "batch_group_count feature_group_count input_batch_dimension input_feature_dimension "
    "input_spatial_dimensions kernel_input_feature_dimension kernel_output_feature_dimension "
    "kernel_spatial_dimensions lhs_dilation output_batch_dimension output_feature_dimension "
    "output_spatial_dimensions precision_config rhs_dilation window_reversal window_strides";
constexpr std::string_view kGatherNames =
    "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims start_index_map";
constexpr std::string_view kGatherBatchNames = "operand_batching_dims start_indices_batching_dims";

constexpr PropertyRow kPropertyRows[] = {
    {"batch_norm_grad", '1', "epsilon feature_index"},
    {"batch_norm_inference", '1', "epsilon feature_index"},
    {"batch_norm_training", '1', "epsilon feature_index"},
    {"broadcast", '1', "broadcast_sizes"},
    {"broadcast_in_dim", '1', "broadcast_dimensions"},
    {"call", '1', "callee"},
    {"cholesky", '1', "lower"},
    {"compare", '1', "compare_type comparison_direction"},
    {"composite", '1', "composite_attributes decomposition name version"},
    {"concatenate", '1', "dimension"},
    {"constant", '1', "value"},
    {"convolution", '1', kConvolutionNames},
    {"convolution", '1', "padding"},
    {"custom_call", '1',
     "api_version backend_config call_target_name called_computations has_side_effect operand_layouts "
     "output_operand_aliases result_layouts"},
    {"custom_call", '2', "result_tilings"},
    {"dot_general", '1',
     "lhs_batching_dimensions lhs_contracting_dimensions precision_config rhs_batching_dimensions "
     "rhs_contracting_dimensions"},
    {"dot_general", '2',
     "accumulation_type allow_imprecise_accumulation lhs_component_count lhs_precision_type "
     "num_primitive_operations rhs_component_count rhs_precision_type"},
    {"dynamic_broadcast_in_dim", '1',
     "broadcast_dimensions known_expanding_dimensions known_nonexpanding_dimensions"},
    {"dynamic_conv", '1', kConvolutionNames},
    {"dynamic_conv", '1', "padding", '1'},
    {"dynamic_gather", '1', kGatherNames},
    {"dynamic_gather", '2', kGatherBatchNames},
    {"dynamic_iota", '1', "iota_dimension"},
    {"dynamic_slice", '1', "slice_sizes"},
    {"einsum", '1', "einsum_config"},
    {"fft", '1', "fft_length fft_type"},
    {"func", '1', "arg_attrs function_type res_attrs sym_name sym_visibility"},
    {"gather", '1', kGatherNames},
    {"gather", '1', "slice_sizes"},
    {"gather", '2', kGatherBatchNames},
    {"get_dimension_size", '1', "dimension"},
    {"get_tuple_element", '1', "index"},
    {"iota", '1', "iota_dimension"},
    {"pad", '1', "edge_padding_high edge_padding_low interior_padding"},
    {"reduce", '1', "dimensions"},
    {"reduce_precision", '1', "exponent_bits mantissa_bits"},
    {"reduce_window", '1', "base_dilations padding window_dilations window_dimensions window_strides"},
    {"reverse", '1', "dimensions"},
    {"rng", '1', "rng_distribution"},
    {"rng_bit_generator", '1', "rng_algorithm"},
    {"scatter", '1',
     "index_vector_dim indices_are_sorted inserted_window_dims scatter_dims_to_operand_dims unique_indices "
     "update_window_dims"},
    {"scatter", '2', "input_batching_dims scatter_indices_batching_dims"},
    {"select_and_scatter", '1', "padding window_dimensions window_strides"},
    {"set_dimension_size", '1', "dimension"},
    {"slice", '1', "limit_indices start_indices strides"},
    {"sort", '1', "dimension is_stable"},
    {"torch_index_select", '1', "batch_dims dim"},
    {"transpose", '1', "permutation"},
    {"triangular_solve", '1', "left_side lower transpose_a unit_diagonal"},
    {"unary_einsum", '1', "einsum_config"},
};

}  // namespace

std::vector<std::string_view> PropertyNames(std::string_view versioned_op) {
  std::vector<std::string_view> names;
  const std::string_view op = versioned_op.substr(0, versioned_op.rfind("_v"));
  for (const PropertyRow& row : kPropertyRows) {
    if (row.op != op || versioned_op.back() < row.since || versioned_op.back() > row.until) continue;
    for (std::string_view rest = row.names; !rest.empty();) {
      names.push_back(rest.substr(0, rest.find(' ')));
      rest.remove_prefix(std::min(names.back().size() + 1, rest.size()));
    }
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace runnel::stablehlo
