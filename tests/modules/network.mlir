// A graph network, in the style that torch-mlir emits.
#csr = #sparse_tensor.encoding<{ map = (d0, d1) -> (d0 : dense, d1 : compressed), posWidth = 64, crdWidth = 64 }>
#csc = #sparse_tensor.encoding<{ map = (d0, d1) -> (d1 : dense, d0 : compressed) }>
#map = affine_map<(d0, d1) -> (d0, d1)>
#row = affine_map<(d0, d1) -> (d1)>
#loc = loc("model.py":12:8)
module attributes {torch.debug_module_name = "Network"} {
  // The default order of this product is the best one.
  func.func @layer(%arg0: tensor<?x?xf32, #csr>, %arg1: tensor<?x64xf32>, %arg2: tensor<64xf32>) -> tensor<?x64xf32> {
    %c0 = arith.constant 0 : index
    %cst = arith.constant 0.000000e+00 : f32
    %dim = tensor.dim %arg0, %c0 : tensor<?x?xf32, #csr>
    %0 = tensor.empty(%dim) : tensor<?x64xf32>
    %1 = linalg.fill ins(%cst : f32) outs(%0 : tensor<?x64xf32>) -> tensor<?x64xf32>
    %2 = linalg.matmul ins(%arg0, %arg1 : tensor<?x?xf32, #csr>, tensor<?x64xf32>) outs(%1 : tensor<?x64xf32>) -> tensor<?x64xf32> loc(#loc)
    %3 = linalg.generic {indexing_maps = [#map, #row, #map], iterator_types = ["parallel", "parallel"]} ins(%2, %arg2 : tensor<?x64xf32>, tensor<64xf32>) outs(%0 : tensor<?x64xf32>) {
    ^bb0(%in: f32, %in_0: f32, %out: f32):
      %4 = arith.addf %in, %in_0 : f32
      %5 = arith.cmpf ugt, %4, %cst : f32
      %6 = arith.select %5, %4, %cst : f32
      linalg.yield %6 : f32
    } -> tensor<?x64xf32>
    return %3 : tensor<?x64xf32>
  }
  func.func @transposed(%in: tensor<12x16xf32, #csr>, %out: tensor<8x16xf32>) -> tensor<12x8xf32> attributes {note = "kept"} {
    %cst = arith.constant 0.000000e+00 : f32
    %0 = tensor.empty() : tensor<12x8xf32>
    %1 = linalg.fill ins(%cst : f32) outs(%0 : tensor<12x8xf32>) -> tensor<12x8xf32>
    %2 = linalg.matmul indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1)>]
        {model.layer = "second"} ins(%in, %out : tensor<12x16xf32, #csr>, tensor<8x16xf32>) outs(%1 : tensor<12x8xf32>) -> tensor<12x8xf32> loc(#loc)
    return %2 : tensor<12x8xf32>
  }
  func.func @twice(%arg0: tensor<12x12xf32, #csc>, %arg1: tensor<12x8xf32>, %arg2: tensor<12x8xf32>) -> tensor<12x8xf32> {
    %0 = linalg.matmul ins(%arg0, %arg1 : tensor<12x12xf32, #csc>, tensor<12x8xf32>) outs(%arg2 : tensor<12x8xf32>) -> tensor<12x8xf32>
    %1 = linalg.matmul ins(%arg0, %0 : tensor<12x12xf32, #csc>, tensor<12x8xf32>) outs(%arg2 : tensor<12x8xf32>) -> tensor<12x8xf32>
    return %1 : tensor<12x8xf32>
  }
  func.func @fused_body(%arg0: tensor<?x?xf32, #csc>, %arg1: tensor<?x64xf32>, %arg2: tensor<?x64xf32>, %arg3: tensor<64x1xf32>) -> tensor<64x1xf32> {
    %0 = linalg.generic {
        indexing_maps = [affine_map<(j, i, k) -> (i, k)>, affine_map<(j, i, k) -> (i, j)>, affine_map<(j, i, k) -> (k, j)>, affine_map<(j, i, k) -> (j, 0)>],
        iterator_types = ["parallel", "reduction", "reduction"], // one sum for each feature
        doc = "scores"}
        ins(%arg0, %arg1, %arg2 : tensor<?x?xf32, #csc>, tensor<?x64xf32>, tensor<?x64xf32>) outs(%arg3 : tensor<64x1xf32>) attrs = {model.layer = "third"} {
    ^bb0(%a: f32, %u: f32, %v: f32, %sum: f32):
      %1 = math.absf %a : f32 // the edge's weight
      %2 = math.tanh %v : f32
      %3 = arith.mulf %u, %2 : f32
      %4 = arith.mulf %1, %3 : f32
      %5 = arith.addf %sum, %4 : f32
      linalg.yield %5 : f32
    } -> tensor<64x1xf32>
    return %0 : tensor<64x1xf32>
  }
}
