-- The fields of onnx.proto that are read or written, as "number name type". A type that ends in []
-- is repeated. Any other field is skipped.
return {
  ModelProto = [[
    1 ir_version int, 2 producer_name string, 3 producer_version string, 7 graph GraphProto,
    8 opset_import OperatorSetIdProto[], 14 metadata_props StringStringEntryProto[],
    25 functions FunctionProto[] ]],
  OperatorSetIdProto = "1 domain string, 2 version int",
  StringStringEntryProto = "1 key string, 2 value string",
  GraphProto = [[
    1 node NodeProto[], 2 name string, 5 initializer TensorProto[], 11 input ValueInfoProto[],
    12 output ValueInfoProto[], 15 sparse_initializer SparseTensorProto[] ]],
  FunctionProto = [[
    1 name string, 4 input string[], 5 output string[], 6 attribute string[], 7 node NodeProto[],
    9 opset_import OperatorSetIdProto[], 10 domain string, 11 attribute_proto AttributeProto[],
    13 overload string ]],
  NodeProto = [[
    1 input string[], 2 output string[], 3 name string, 4 op_type string,
    5 attribute AttributeProto[], 7 domain string, 8 overload string ]],
  AttributeProto = [[
    1 name string, 2 f float, 3 i int, 4 s string, 5 t TensorProto, 6 g GraphProto,
    7 floats float[], 8 ints int[], 9 strings string[], 14 tp TypeProto, 20 type int,
    21 ref_attr_name string, 22 sparse_tensor SparseTensorProto ]],
  TensorProto = [[
    1 dims int[], 2 data_type int, 3 segment string, 4 float_data bytes[], 5 int32_data bytes[],
    6 string_data string[], 7 int64_data bytes[], 8 name string, 9 raw_data bytes,
    10 double_data bytes[], 11 uint64_data bytes[], 13 external_data StringStringEntryProto[],
    14 data_location int ]],
  SparseTensorProto = "1 values TensorProto, 2 indices TensorProto, 3 dims int[]",
  ValueInfoProto = "1 name string, 2 type TypeProto",
  TypeProto = [[
    1 tensor_type TensorType, 4 sequence_type ContainerType, 5 map_type string,
    8 sparse_tensor_type TensorType, 9 optional_type ContainerType ]],
  TensorType = "1 elem_type int, 2 shape TensorShapeProto",
  ContainerType = "1 elem_type TypeProto",
  TensorShapeProto = "1 dim Dimension[]",
  Dimension = "1 dim_value int, 2 dim_param string",
}
