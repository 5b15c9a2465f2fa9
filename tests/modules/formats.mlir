#CSR = #sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : compressed) }>
#CSC = #sparse_tensor.encoding<{ map = (i, j) -> (j : dense, i : compressed) }>
#BSR = #sparse_tensor.encoding<{
  map = (i, j) -> (i floordiv 4 : dense, j floordiv 4 : compressed, i mod 4 : dense, j mod 4 : dense)
}>
#ik = affine_map<(i, j, k) -> (i, k)>
#kj = affine_map<(i, j, k) -> (k, j)>
#ij = affine_map<(i, j, k) -> (i, j)>
#product = {indexing_maps = [#ik, #kj, #ij], iterator_types = ["parallel", "parallel", "reduction"]}

func.func @blocks(%A: tensor<?x?xf32, #BSR>, %B: tensor<?x32xf32>, %C: tensor<?x32xf32>) -> tensor<?x32xf32> {
  %0 = linalg.generic #product ins(%A, %B : tensor<?x?xf32, #BSR>, tensor<?x32xf32>) outs(%C : tensor<?x32xf32>) {
  ^bb0(%a: f32, %b: f32, %c: f32):
    %1 = arith.mulf %a, %b : f32
    %2 = arith.addf %c, %1 : f32
    linalg.yield %2 : f32
  } -> tensor<?x32xf32>
  return %0 : tensor<?x32xf32>
}

func.func @named_blocks(%B: tensor<8x12xf32>, %A: tensor<12x16xf32, #BSR>, %C: tensor<8x16xf32>) -> tensor<8x16xf32> {
  %0 = linalg.matmul ins(%B, %A : tensor<8x12xf32>, tensor<12x16xf32, #BSR>) outs(%C : tensor<8x16xf32>) -> tensor<8x16xf32>
  return %0 : tensor<8x16xf32>
}

func.func @block_result(%A: tensor<12x16xf32, #BSR>, %x: tensor<16xf32>) -> tensor<12x16xf32> {
  %0 = tensor.empty() : tensor<12x16xf32, #BSR>
  %1 = linalg.generic {indexing_maps = [affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (k)>, affine_map<(i, k) -> (i, k)>], iterator_types = ["parallel", "parallel"]}
      ins(%A, %x : tensor<12x16xf32, #BSR>, tensor<16xf32>) outs(%0 : tensor<12x16xf32, #BSR>) {
  ^bb0(%a: f32, %b: f32, %c: f32):
    %2 = arith.mulf %a, %b : f32
    linalg.yield %2 : f32
  } -> tensor<12x16xf32, #BSR> loc("blocks.py":1:1)
  %loaded = sparse_tensor.load %1 : tensor<12x16xf32, #BSR>
  %3 = sparse_tensor.convert %loaded : tensor<12x16xf32, #BSR> to tensor<12x16xf32>
  return %3 : tensor<12x16xf32>
}

// No order follows both operands, so one is converted.
func.func @clash(%A: tensor<12x16xf32, #CSR>, %S: tensor<12x16xf32, #CSC>, %B: tensor<16x8xf32>, %C: tensor<12x8xf32>) -> tensor<12x8xf32> {
  %0 = linalg.generic {indexing_maps = [#ik, #ik, #kj, #ij], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%A, %S, %B : tensor<12x16xf32, #CSR>, tensor<12x16xf32, #CSC>, tensor<16x8xf32>) outs(%C : tensor<12x8xf32>) {
  ^bb0(%a: f32, %s: f32, %b: f32, %c: f32):
    %1 = arith.addf %a, %s : f32
    %2 = arith.mulf %1, %b : f32
    %3 = arith.addf %c, %2 : f32
    linalg.yield %3 : f32
  } -> tensor<12x8xf32>
  return %0 : tensor<12x8xf32>
}

// The operand that must be converted is another operation's result.
func.func @chained_clash(%A: tensor<12x16xf32, #CSR>, %B: tensor<16x12xf32, #CSR>, %S: tensor<12x12xf32, #CSC>, %y: tensor<12xf32>) -> tensor<12xf32> {
  %0 = tensor.empty() : tensor<12x12xf32, #CSR>
  %1 = linalg.generic #product ins(%A, %B : tensor<12x16xf32, #CSR>, tensor<16x12xf32, #CSR>) outs(%0 : tensor<12x12xf32, #CSR>) {
  ^bb0(%a: f32, %b: f32, %c: f32):
    %p = arith.mulf %a, %b : f32
    %s = arith.addf %c, %p : f32
    linalg.yield %s : f32
  } -> tensor<12x12xf32, #CSR>
  %2 = linalg.generic {indexing_maps = [affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (i)>], iterator_types = ["parallel", "reduction"]}
      ins(%1, %S : tensor<12x12xf32, #CSR>, tensor<12x12xf32, #CSC>) outs(%y : tensor<12xf32>) {
  ^bb0(%a: f32, %b: f32, %c: f32):
    %p = arith.mulf %a, %b : f32
    %s = arith.addf %c, %p : f32
    linalg.yield %s : f32
  } -> tensor<12xf32>
  return %2 : tensor<12xf32>
}

func.func @semiring(%A: tensor<12x16xf32, #CSR>, %B: tensor<16x8xf32, #CSR>) -> tensor<12x8xf32> {
  %big = arith.constant 1.0e3 : f32
  %0 = tensor.empty() : tensor<12x8xf32, #CSR>
  %1 = linalg.generic #product ins(%A, %B : tensor<12x16xf32, #CSR>, tensor<16x8xf32, #CSR>) outs(%0 : tensor<12x8xf32, #CSR>) {
  ^bb0(%a: f32, %b: f32, %c: f32):
    %path = sparse_tensor.binary %a, %b : f32, f32 to f32
      overlap = {
      ^bb0(%x: f32, %y: f32):
        %s = arith.addf %x, %y : f32
        sparse_tensor.yield %s : f32
      }
      left = {}
      right = {}
    %least = sparse_tensor.reduce %path, %c, %big : f32 {
    ^bb0(%x: f32, %y: f32):
      %m = arith.minimumf %x, %y : f32
      sparse_tensor.yield %m : f32
    }
    linalg.yield %least : f32
  } -> tensor<12x8xf32, #CSR>
  %loaded = sparse_tensor.load %1 : tensor<12x8xf32, #CSR>
  %2 = sparse_tensor.convert %loaded : tensor<12x8xf32, #CSR> to tensor<12x8xf32>
  return %2 : tensor<12x8xf32>
}

func.func @convolution(%I: tensor<12x16xf32, #CSR>, %F: tensor<3x3xf32>, %O: tensor<10x14xf32>) -> tensor<10x14xf32> {
  %0 = linalg.conv_2d ins(%I, %F : tensor<12x16xf32, #CSR>, tensor<3x3xf32>) outs(%O : tensor<10x14xf32>) -> tensor<10x14xf32>
  return %0 : tensor<10x14xf32>
}

func.func @by_columns(%A: tensor<12x16xf32, #CSC>, %B: tensor<16x8xf32, #CSC>) -> tensor<12x8xf32> {
  %0 = bufferization.alloc_tensor() : tensor<12x8xf32, #CSC>
  %1 = linalg.generic #product ins(%A, %B : tensor<12x16xf32, #CSC>, tensor<16x8xf32, #CSC>) outs(%0 : tensor<12x8xf32, #CSC>) {
  ^bb0(%a: f32, %b: f32, %c: f32):
    %p = arith.mulf %a, %b : f32
    %s = arith.addf %c, %p : f32
    linalg.yield %s : f32
  } -> tensor<12x8xf32, #CSC>
  %loaded = sparse_tensor.load %1 : tensor<12x8xf32, #CSC>
  %2 = sparse_tensor.convert %loaded : tensor<12x8xf32, #CSC> to tensor<12x8xf32>
  return %2 : tensor<12x8xf32>
}

func.func @in_place(%S: tensor<12x16xf32, #CSC>, %U: tensor<12x8xf32>, %V: tensor<8x16xf32>) -> tensor<12x16xf32> {
  %zero = arith.constant 0.0 : f32
  %0 = linalg.generic #product ins(%U, %V : tensor<12x8xf32>, tensor<8x16xf32>) outs(%S : tensor<12x16xf32, #CSC>) {
  ^bb0(%u: f32, %v: f32, %s: f32):
    %sampled = sparse_tensor.unary %s : f32 to f32
      present = {
      ^bb0(%stored: f32):
        %p = arith.mulf %u, %v : f32
        sparse_tensor.yield %p : f32
      }
      absent = {}
    %sum = sparse_tensor.reduce %s, %sampled, %zero : f32 {
    ^bb0(%x: f32, %y: f32):
      %added = arith.addf %x, %y : f32
      sparse_tensor.yield %added : f32
    }
    linalg.yield %sum : f32
  } -> tensor<12x16xf32, #CSC>
  %loaded = sparse_tensor.load %0 : tensor<12x16xf32, #CSC>
  %1 = sparse_tensor.convert %loaded : tensor<12x16xf32, #CSC> to tensor<12x16xf32>
  return %1 : tensor<12x16xf32>
}
