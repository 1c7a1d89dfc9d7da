/* Executors: a plan and its operands, between phase 1 and phase 2. */
#include "operators.h"
#include "python.h"

typedef struct {
    Work work;
    Operator *operator;
    Plan *plan;
    bool is_repeatable;
    size_t operand_count;
    int64_t *frame;
    Operand operands[]; /* and after them the accesses and the frame, each with one more for the workspace */
} Executor;

static int run_executor(Work *work);
static void finish_executor(Work *work, Stream *stream);

static Executor *new_executor(Operator *operator, Plan *plan, const Operand *operands, size_t count) {
    size_t size = sizeof(Executor) + count * sizeof(Operand) + (count + 1) * (sizeof(Access) + sizeof(int64_t));
    Executor *executor = checked_malloc(size);
    Access *accesses = (Access *)(executor->operands + count);
    *executor = (Executor){
        .work = {.run = run_executor, .finish = finish_executor, .accesses = accesses},
        .operator = operator,
        .plan = plan,
        .operand_count = count,
        .frame = (int64_t *)(accesses + count + 1),
    };
    for (size_t index = 0; index < count; index++) {
        executor->operands[index] = operands[index];
        executor->frame[index] = operands[index].tensor ? 0 : (int64_t)executor->operands[index].cell;
    }
    executor->frame[count] = 0;
    return executor;
}

static void free_executor(Executor *executor) {
    release_plan(executor->plan);
    free(executor);
}

static void finish_executor(Work *work, Stream *stream) { (void)stream, free_executor((Executor *)work); }

typedef struct {
    const Executor *executor;
    const int64_t *table;
    bool needs_python;
} TableRun;

static void launch_table(void *argument) {
    TableRun *run = argument;
    run->needs_python = run->executor->plan->replay->run(run->table, run->executor->frame);
}

/* Runs one of the plan's tables. If native code cannot finish it, as when operands partly overlap, the bridge's
 * `method` runs it in Python, or refuses. */
static int run_table(const Executor *executor, const int64_t *table, const char *method) {
    const Plan *plan = executor->plan;
    if (!is_python_alive()) return refuse_at_exit();
    unlock_runtime();
    TableRun run = {executor, table, false};
    run_kernels(launch_table, &run);
    lock_runtime();
    if (!run.needs_python) return OK;
    Reply shapes; /* for each output whose shape depends on the data: its operand, its rank and its dims */
    TRY(call_python(method, plan->object, executor->frame, (executor->operand_count + 1) * sizeof(int64_t), &shapes));
    for (const int64_t *word = shapes.words; word < shapes.words + shapes.word_count; word += 2 + word[1])
        set_true_shape(executor->operands[word[0]].tensor, word + 2, word[1]);
    free_reply(&shapes);
    return OK;
}

/* Counts a refusal by C for the summary. Python counts its own, with their dtypes. */
static int count_refusal(const char *name, int status) {
    if (status) count_finding(finding_for("refused", name, current_message(), ""));
    return status;
}

/* ---- Phase 1 ---- */

/* Has Python check and plan a call that is not in the cache. */
static int plan_in_python(Executor *executor, int64_t chip, const Argument *arguments) {
    CallArguments *call;
    TRY(read_arguments(executor->operator, chip, arguments, true, &call));
    Words request = {0};
    append_words(&request, call->words.values, call->words.length);
    bool is_malformed = call->is_malformed;
    Reply reply;
    int status = call_python("plan", NULL, request.values, request.length * sizeof(int64_t), &reply);
    free(request.values);
    if (status) return status;
    executor->plan->object = reply.object;
    executor->plan->replay = (Replay *)reply.words;
    free(reply.text);
    if (!is_malformed) cache_plan(executor->plan);
    return OK;
}

aclnnStatus first_phase(const char *function, Operator *operator, const Argument *arguments, uint64_t *workspaceSize,
                        aclOpExecutor **executor) {
    ENTER(function, true, ACLNN_ERR_INNER);
    NEEDS(workspaceSize);
    NEEDS(executor);
    int64_t chip;
    CallArguments *call;
    TRY(current_chip(&chip));
    TRY(count_refusal(operator->name, read_arguments(operator, chip, arguments, false, &call)));
    Plan *known = call->is_malformed ? NULL : cached_plan(&call->words);
    Plan *plan = known ? known : new_plan(&call->words);
    Executor *made = new_executor(operator, plan, call->operands, call->operand_count);
    int status = known ? OK : plan_in_python(made, chip, arguments);
    if (!status && plan->replay->checks) status = run_table(made, plan->replay->checks, "check_frame");
    if (status) return free_executor(made), status;
    *workspaceSize = plan->replay->workspace_bytes;
    *executor = new_handle(EXECUTOR, made);
    return OK;
}

/* ---- Phase 2 ---- */

static int run_executor(Work *work) {
    const Executor *executor = (Executor *)work;
    const Replay *replay = executor->plan->replay;
    Operator *operator = executor->operator;
    if (!operator->calls) operator->calls = finding_for("called", operator->name, "", "");
    operator->calls->count++;
    if (replay->slow_steps) count_finding(replay->slow_steps);
    return run_table(executor, replay->table, "run_frame");
}

static int find_operand(const Operand *operand, Tensor **result) {
    const int code = ACLNN_ERR_PARAM_INVALID;
    *result = object_of(operand->tensor, TENSOR);
    if (!*result)
        return refuse(code, "%s was destroyed. Keep an executor's tensors until its last phase 2.", operand->name);
    if ((*result)->version == operand->version) return OK;
    return refuse(code, "aclInitTensor changed %s after phase 1. Call phase 1 again.", operand->name);
}

/* Checks a tensor's memory, and puts its address in the frame. */
static int bind_tensor(Executor *executor, size_t index) {
    const Operand *operand = &executor->operands[index];
    const OperandUse *use = &executor->plan->replay->uses[index];
    Tensor *tensor;
    TRY(find_operand(operand, &tensor));
    if (use->low == use->high) return OK;
    if (!tensor->address)
        return refuse(ACLNN_ERR_PARAM_INVALID, "%s has null data. Give it memory from aclrtMalloc.", operand->name);
    Access *access = &executor->work.accesses[executor->work.access_count++];
    int64_t offset = tensor->offset_bytes;
    TRY(check_access(operand->name, tensor->block, tensor->address, offset + use->low, offset + use->high, access));
    access->is_write = use->is_written;
    access->footprint = use->footprint.run_bytes ? &use->footprint : NULL;
    expect_on_device(operand->name, access);
    executor->frame[index] = (int64_t)real_address(access, tensor->address + offset);
    return OK;
}

static int bind_workspace(Executor *executor, uintptr_t workspace, uint64_t size) {
    uint64_t needed = executor->plan->replay->workspace_bytes;
    if (size < needed)
        return refuse(ACLNN_ERR_PARAM_INVALID, "workspaceSize is %zu, but phase 1 asked for %zu. Pass that much.", size,
                      needed);
    if (!size) return OK;
    Access *access = &executor->work.accesses[executor->work.access_count];
    TRY(check_access("workspace", NULL, workspace, 0, size > INT64_MAX ? INT64_MAX : size, access));
    if (!needed) return OK;
    executor->work.access_count++;
    access->is_write = true;
    access->end = access->start + needed;
    expect_on_device("workspace", access);
    executor->frame[executor->operand_count] = (int64_t)real_address(access, workspace);
    return OK;
}

static int bind_executor(Executor *executor, void *workspace, uint64_t size) {
    if (size && !workspace)
        return refuse(ACLNN_ERR_PARAM_NULLPTR,
                      "workspace is null, but workspaceSize is %zu; the executor is destroyed. "
                      "Pass the size that phase 1 gave.",
                      size);
    TRY(bind_workspace(executor, (uintptr_t)workspace, size));
    for (size_t index = 0; index < executor->operand_count; index++)
        if (executor->operands[index].tensor) TRY(bind_tensor(executor, index));
    return OK;
}

aclnnStatus second_phase(const char *function, void *workspace, uint64_t workspaceSize, aclOpExecutor *executor,
                         aclrtStream stream) {
    ENTER(function, true, ACLNN_ERR_INNER);
    LOOK_UP(Executor, run, EXECUTOR, executor);
    if (run->is_repeatable && (workspace || !workspaceSize)) { /* each run has its own frame */
        run->plan->references++;
        run = new_executor(run->operator, run->plan, run->operands, run->operand_count);
    } else {
        drop_handle(executor);
    }
    Stream *target;
    int status = bind_executor(run, workspace, workspaceSize);
    if (!status) status = find_own_stream(stream, &target);
    if (count_refusal(run->operator->name, status)) return free_executor(run), status;
    status = submit(target, &run->work);
    locate_new_finding();
    return status;
}

/* ---- Managing executors ---- */

/* Like NEEDS, but with the status that CANN gives in these functions. */
#define NEEDS_HANDLE(handle) \
    if (!(handle)) return refuse(ACLNN_ERR_INNER_NULLPTR, #handle " is null. Pass the one from phase 1.")

/* For each operand: its address and, for a tensor, its whole description; or else NULL_WORD. */
static int describe_operands(const Executor *executor, Words *words) {
    for (const Operand *operand = executor->operands; operand < executor->operands + executor->operand_count;
         operand++) {
        Tensor *tensor = NULL;
        if (operand->tensor) TRY(find_operand(operand, &tensor));
        if (tensor) {
            append_words(words, &(int64_t){tensor->address}, 1);
            append_words(words, tensor->words, tensor->word_count);
        } else {
            append_words(words, (int64_t[]){(int64_t)operand->cell, NULL_WORD}, 2);
        }
    }
    return OK;
}

aclnnStatus aclSetAclOpExecutorRepeatable(aclOpExecutor *executor) {
    ACLNN_CALL;
    NEEDS_HANDLE(executor);
    LOOK_UP(Executor, found, EXECUTOR, executor);
    Plan *plan = found->plan;
    Words words = {0};
    plan->references++;
    int status = describe_operands(found, &words);
    if (!status)
        status = call_python("check_repeating", plan->object, words.values, words.length * sizeof(int64_t), NULL);
    release_plan(plan);
    free(words.values);
    if (!status && object_of(executor, EXECUTOR)) found->is_repeatable = true;
    return status;
}

aclnnStatus aclDestroyAclOpExecutor(aclOpExecutor *executor) {
    ACLNN_CALL;
    NEEDS_HANDLE(executor);
    LOOK_UP(Executor, found, EXECUTOR, executor);
    drop_handle(executor);
    free_executor(found);
    return OK;
}

static int set_tensor_address(aclOpExecutor *executor, aclTensor *tensor, void *address) {
    NEEDS_HANDLE(tensor);
    LOOK_UP(Tensor, found, TENSOR, tensor);
    if (executor && !object_of(executor, EXECUTOR)) return refuse_handle(executor, EXECUTOR, "executor");
    point_tensor_at(found, address);
    NEEDS_HANDLE(executor); /* CANN, too, has changed the pointer by now */
    return OK;
}

#define ADDRESS_SETTER(name)                                                                       \
    aclnnStatus name(aclOpExecutor *executor, const size_t index, aclTensor *tensor, void *addr) { \
        ACLNN_CALL;                                                                                \
        (void)index;                                                                               \
        return set_tensor_address(executor, tensor, addr);                                         \
    }
ADDRESS_SETTER(aclSetInputTensorAddr)
ADDRESS_SETTER(aclSetOutputTensorAddr)
ADDRESS_SETTER(aclSetTensorAddr)
ADDRESS_SETTER(AclSetInputTensorAddr)
ADDRESS_SETTER(AclSetOutputTensorAddr)
ADDRESS_SETTER(AclSetTensorAddr)
