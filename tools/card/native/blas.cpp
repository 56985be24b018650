// In place of cuBLAS. Products are counted, and do nothing. Parameters that play no part in that are left out.
#include <atomic>

#include "card.h"

using namespace stand_in;

namespace {

// From cublas_api.h, whose declarations have every parameter.
constexpr int SUCCESS = 0;
constexpr int EXECUTION_FAILED = 13;
constexpr int TF32_MATH_MODE = 3;
constexpr int TF32_COMPUTE_TYPE = 77;

struct Handle {
  int math_mode = 0;
};

struct Description {
  int compute_type;
};

int product(bool is_tf32) {
  if (is_tf32) current().counts.tf32_products++;
  return count_idle(&Counts::cublas_launches) == cudaSuccess ? SUCCESS : EXECUTION_FAILED;
}

}  // namespace

#define DOES_NOTHING(name) \
  int name() { return SUCCESS; }
#define PRODUCT(name) \
  int name() { return product(false); }
#define F32_PRODUCT(name) \
  int name(Handle* handle) { return product(handle->math_mode == TF32_MATH_MODE); }

extern "C" {

int cublasCreate_v2(Handle** handle) {
  *handle = new Handle;
  return SUCCESS;
}

int cublasSetMathMode(Handle* handle, int mode) {
  handle->math_mode = mode;
  return SUCCESS;
}

int cublasGetMathMode(Handle* handle, int* mode) {
  *mode = handle->math_mode;
  return SUCCESS;
}

DOES_NOTHING(cublasDestroy_v2)
DOES_NOTHING(cublasSetStream_v2)
DOES_NOTHING(cublasSetWorkspace_v2)
DOES_NOTHING(cublasSetPointerMode_v2)
DOES_NOTHING(cublasGetPointerMode_v2)

F32_PRODUCT(cublasSgemm_v2)
F32_PRODUCT(cublasSgemmStridedBatched)
PRODUCT(cublasGemmEx)
PRODUCT(cublasGemmStridedBatchedEx)
PRODUCT(cublasSgemmEx)
PRODUCT(cublasSgemv_v2)
PRODUCT(cublasSdot_v2)
PRODUCT(cublasDotEx)
PRODUCT(cublasStrsm_v2)
PRODUCT(cublasStrsmBatched)
PRODUCT(cublasDgemm_v2)
PRODUCT(cublasDgemmStridedBatched)
PRODUCT(cublasDgemv_v2)
PRODUCT(cublasDdot_v2)

int cublasLtMatmulDescCreate(Description** description, int compute_type) {
  *description = new Description{compute_type};
  return SUCCESS;
}

int cublasLtMatmulDescDestroy(Description* description) {
  delete description;
  return SUCCESS;
}

int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int, void*, int* found) {
  *found = 1;
  return SUCCESS;
}

int cublasLtMatmul(void*, Description* description) { return product(description->compute_type == TF32_COMPUTE_TYPE); }

DOES_NOTHING(cublasLtMatmulDescSetAttribute)
DOES_NOTHING(cublasLtMatmulPreferenceCreate)
DOES_NOTHING(cublasLtMatmulPreferenceDestroy)
DOES_NOTHING(cublasLtMatmulPreferenceSetAttribute)
DOES_NOTHING(cublasLtMatrixLayoutCreate)
DOES_NOTHING(cublasLtMatrixLayoutDestroy)
DOES_NOTHING(cublasLtMatrixLayoutSetAttribute)
}
