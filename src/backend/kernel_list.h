// The kernels that the backends provide. A backend defines neap_cpu_NAME or neap_cuda_NAME for each
// X(ID, NAME), and these lists declare and register those functions.
#pragma once

// clang-format off
#define NEAP_COMMON_KERNELS(X)                                                                               \
  X(COPY, copy) X(MAP, map) X(REDUCE, reduce) X(SCAN, scan) X(ARGSORT, argsort) X(GATHER, gather)            \
  X(SCATTER, scatter) X(CHECKSUM, checksum) X(SEQUENCE, sequence) X(RANDOM, random) X(MATMUL, matmul)        \
  X(FOURIER, fourier)                                                                                        \
  X(CONV, conv) X(CONV_INPUT_GRAD, conv_input_grad) X(CONV_WEIGHT_GRAD, conv_weight_grad)                    \
  X(UNFOLD, unfold) X(FOLD, fold) X(MAX_POOL, max_pool) X(MAX_POOL_GRAD, max_pool_grad)                      \
  X(AVG_POOL, avg_pool) X(AVG_POOL_GRAD, avg_pool_grad) X(SOFTMAX, softmax) X(SOFTMAX_GRAD, softmax_grad)    \
  X(GRID_READ, grid_read) X(GRID_SPREAD, grid_spread) X(SPARSE_PRODUCT, sparse_product)                      \
  X(SPARSE_MAX, sparse_max) X(LATTICE_PATHS, lattice_paths) X(LATTICE_FLOW, lattice_flow)                    \
  X(STANDARDIZE, standardize) X(STANDARDIZE_GRAD, standardize_grad) X(ATTENTION, attention)                  \
  X(ATTENTION_GRAD, attention_grad) X(RECURRENT, recurrent) X(RECURRENT_GRAD, recurrent_grad) X(STEP, step)  \
  X(EIG, eig) X(PIVOT, pivot) X(FOREIGN, foreign)                                                            \
  X(SVD, svd) X(QR, qr) X(EIGH, eigh) X(CHOLESKY, cholesky) X(LU, lu) X(LU_SOLVE, lu_solve)                  \
  X(TRIANGULAR_SOLVE, triangular_solve) X(JOINT_NORM, joint_norm) X(RESCALE, rescale)
// Ops compose these on a GPU.
#define NEAP_HOST_KERNELS(X)                                                                                 \
  X(SELECT, select) X(SEARCH, search) X(SCAN_EXTREME, scan_extreme) X(SCAN_PRODUCT_GRAD, scan_product_grad)  \
  X(SCATTER_REDUCE, scatter_reduce) X(FLIP, flip) X(NONZERO, nonzero) X(DOT, dot) X(BLEND, blend)
#define NEAP_CPU_KERNELS(X) NEAP_COMMON_KERNELS(X) NEAP_HOST_KERNELS(X)
// The rest are for errors that are reported late.
#define NEAP_GPU_KERNELS(X) NEAP_COMMON_KERNELS(X) X(REQUIRE, require) X(TALLY, tally)
// clang-format on
