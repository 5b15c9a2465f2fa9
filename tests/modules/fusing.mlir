#csr = #sparse_tensor.encoding<{ map = (d0, d1) -> (d0 : dense, d1 : compressed) }>
#map = affine_map<(d0, d1) -> (d0, d1)>

// MLIR fuses the transposition into the product.
func.func @linear(%arg0: tensor<12x16xf32, #csr>, %arg1: tensor<8x16xf32>, %arg2: tensor<12x8xf32>) -> tensor<12x8xf32> {
  %0 = tensor.empty() : tensor<16x8xf32>
  %transposed = linalg.transpose ins(%arg1 : tensor<8x16xf32>) outs(%0 : tensor<16x8xf32>) permutation = [1, 0]
  %1 = linalg.matmul ins(%arg0, %transposed : tensor<12x16xf32, #csr>, tensor<16x8xf32>) outs(%arg2 : tensor<12x8xf32>) -> tensor<12x8xf32>
  return %1 : tensor<12x8xf32>
}

// MLIR makes one sampled product of these two.
func.func @sampled(%arg0: tensor<12x16xf32, #csr>, %arg1: tensor<12x8xf32>, %arg2: tensor<8x16xf32>) -> tensor<12x16xf32> {
  %zeros = arith.constant dense<0.0> : tensor<12x16xf32>
  %0 = linalg.matmul ins(%arg1, %arg2 : tensor<12x8xf32>, tensor<8x16xf32>) outs(%zeros : tensor<12x16xf32>) -> tensor<12x16xf32>
  %result = tensor.empty() : tensor<12x16xf32, #csr>
  %1 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel"]} ins(%0, %arg0 : tensor<12x16xf32>, tensor<12x16xf32, #csr>) outs(%result : tensor<12x16xf32, #csr>) {
  ^bb0(%in: f32, %in_0: f32, %out: f32):
    %2 = arith.mulf %in, %in_0 : f32
    linalg.yield %2 : f32
  } -> tensor<12x16xf32, #csr>
  %loaded = sparse_tensor.load %1 : tensor<12x16xf32, #csr>
  %3 = sparse_tensor.convert %loaded : tensor<12x16xf32, #csr> to tensor<12x16xf32>
  return %3 : tensor<12x16xf32>
}
