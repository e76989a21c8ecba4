-- What to write in place of the names and forms that users bring from PyTorch and Torch7.

-- stylua: ignore
return {
  global = {
    torch = "lg", np = "lg", F = "lg", optim = "lg.optim", len = "#x", help = "?name",
    dir = "?name", True = "true", False = "false", None = "nil", gnuplot = "lg.plot",
  },
  lg = {
    arange = "lg.range (it includes its end)", manual_seed = "lg.seed", manualSeed = "lg.seed",
    Tensor = "lg.tensor", FloatTensor = "lg.tensor", as_tensor = "lg.tensor", empty = "lg.zeros",
    LongTensor = 'lg.tensor(values, { dtype = "int64" })', concat = "lg.cat",
    concatenate = "lg.cat", mm = "lg.matmul", bmm = "lg.matmul", cmul = "a * b", clip = "lg.clamp",
    inverse = "lg.linalg.inv", inference_mode = "lg.no_grad", set_num_threads = "lg.set_threads",
    scaled_dot_product_attention = "lg.attention", autograd = "lg.gradients or lg.custom_op",
    func = "lg.grad, lg.jvp or lg.vmap", amp = "lg.autocast or lg.optim.GradScaler",
    utils = "lg.data.batches or lg.checkpoint", device = 'a string, such as "cuda"',
  },
  tensor = {
    view = "x:reshape", resize = "x:reshape", view_as = "x:reshape(y.shape)",
    expand_as = "x:expand(y.shape)", expandAs = "x:expand(y.shape)", T = "x:t()",
    tolist = "x:totable", numpy = "x:totable", dim = "x.ndim", nDimension = "x.ndim",
    nElement = "x:numel", mm = "x:matmul", bmm = "x:matmul", cmul = "a * b", cdiv = "a / b",
    clip = "x:clamp", index = "x:index_select", repeatTensor = "x:tile",
    float = 'x:to("float32")', double = 'x:to("float64")', half = 'x:to("float16")',
    long = 'x:to("int64")', int = 'x:to("int32")', bool = 'x:to("bool")', type = "x:to(dtype)",
    type_as = "x:to(y.dtype)", cuda = 'x:to("cuda")', cpu = 'x:to("cpu")',
    requires_grad_ = "x.requires_grad = true", masked_fill_ = "x = x:masked_fill(mask, value)",
    scatter_ = "x = x:scatter(dim, index, source)", clamp_ = "x = x:clamp(low, high)",
    normal_ = "nn.init.normal_", uniform_ = "nn.init.uniform_", fill = "x:fill_", zero = "x:zero_",
    copy = "x:copy_", apply = "ops, or lg.elementwise",
  },
  nn = {
    Module = "nn.module", Parameter = "the tensor itself", ModuleList = "a plain table",
    ModuleDict = "a plain table", functional = "lg, as in lg.relu",
    utils = "lg.optim.clip_grad_norm or lg.optim.clip_grad_value",
    CrossEntropyLoss = "lg.cross_entropy", CrossEntropyCriterion = "lg.cross_entropy",
    MSELoss = "lg.mse_loss", MSECriterion = "lg.mse_loss", L1Loss = "lg.l1_loss",
    NLLLoss = "lg.nll_loss", ClassNLLCriterion = "lg.nll_loss", HuberLoss = "lg.huber_loss",
    BCEWithLogitsLoss = "lg.binary_cross_entropy_with_logits", KLDivLoss = "lg.kl_div",
    CTCLoss = "lg.ctc_loss", TripletMarginLoss = "lg.triplet_margin_loss",
    GaussianNLLLoss = "lg.gaussian_nll_loss", MultiMarginLoss = "lg.multi_margin_loss",
    SpatialConvolution = "nn.Conv2d", SpatialMaxPooling = "nn.MaxPool2d",
    SpatialBatchNormalization = "nn.BatchNorm2d", LookupTable = "nn.Embedding",
    SoftMax = "nn.Softmax", LogSoftMax = "nn.LogSoftmax", View = "nn.Flatten",
  },
  module = {
    add = "nn.Sequential({ a, b })", append = "model[#model + 1] = layer", evaluate = "model:eval",
    cuda = 'model:to("cuda")', cpu = 'model:to("cpu")', float = 'model:to("float32")',
    double = 'model:to("float64")', half = 'model:to("float16")', backward = "loss:backward()",
    getParameters = "model:parameters",
    zeroGradParameters = "model:zero_grad", updateParameters = "optimizer:step, with lg.optim.SGD",
  },
  optim = {
    clip_grad_norm_ = "lg.optim.clip_grad_norm", clip_grad_value_ = "lg.optim.clip_grad_value",
    lr_scheduler = "optimizer.lr = schedule(step), with lg.optim.schedule",
    adam = "lg.optim.Adam", sgd = "lg.optim.SGD",
  },
  data = { DataLoader = "lg.data.batches", TensorDataset = "a list of tensors" },

  -- These are taken as they are: lg.long is "int64".
  dtype = {
    half = "float16", float = "float32", double = "float64", short = "int16", int = "int32",
    long = "int64", cfloat = "complex64", cdouble = "complex128",
  },

  -- A hint is given only by a function that has our option.
  option = {
    batch_size = "size", is_causal = "causal", causal = "is_causal", attn_mask = "mask",
    mask = "attn_mask", dropout_p = "dropout", keepdims = "keepdim", axis = "dim",
    unbiased = "correction", ddof = "correction", learning_rate = "lr", learningRate = "lr",
    weightDecay = "weight_decay",
  },

  -- Patterns in code that does not compile.
  syntax = {
    { "!=", "~=, or a:ne(b) for tensors" },
    { "[-+*/]=", "x = x + y, or x:add_(y) in place" },
    { "%*%*", "a ^ b" },
    { "@", "a:matmul(b)" },
    { "%[[^%]]*:[^%]%(]*%]", "x[{ {}, { first, last } }]" },
    { "%([^{)]-[%w_] ?=[^=]", "options in a last table, as in x:sum(1, { keepdim = true })" },
    { "^%s*with%s", "a function, as in lg.no_grad(function() ... end)" },
  },
}
