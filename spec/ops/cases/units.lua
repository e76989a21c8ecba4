-- Activations over several elements, and losses with a margin or a variance.
local plain = require "spec.ops.support.plain"

local function integers(values) return { values = values, dtype = "int64" } end

-- By bisection on the threshold.
local function sparsemax(values)
  local function above(threshold)
    local shares = {}
    for i, value in ipairs(values) do
      shares[i] = math.max(value - threshold, 0)
    end
    return shares
  end
  local low, high = -4, 4
  for _ = 1, 60 do
    local middle = (low + high) / 2
    if plain.total(above(middle)) > 1 then
      low = middle
    else
      high = middle
    end
  end
  return above(low)
end

local SIGNS, LABELS = integers { 1, -1, -1 }, { 4, positions = 3 }
local FIXED = { sizes = "the reference has fixed sizes" }

-- stylua: ignore
return {
  { "a:prelu(b)", { 2, 3, 4 }, { 3 }, like = "a:relu() - (-a):relu() * b:reshape(-1, 1)", skip = FIXED },
  { "a:glu(1)", { 4, 3 }, like = "a:narrow(1, 1, #a / 2) * a:narrow(1, #a / 2 + 1, #a / 2):sigmoid()", skip = FIXED },
  { "a:sparsemax(1)", { 5, 3, low = -1, high = 1 }, ref = plain.along(1, sparsemax) },
  { "a:gumbel_softmax({ tau = 2 })", { 2, 3 }, random = true,
    like = "lg.seed(1) or ((a - (-lg.rand(a.shape):to('float64'):log()):log()) / 2):softmax()",
    skip = { vmap = "each example draws its own noise" } },
  { "a:dropout1d(0.5), a:dropout2d(0.5), a:unsqueeze(1):dropout3d(0.5)", { 5, 2, 3 }, random = true,
    like = "lg.seed(1) or a * a:sum(3, { keepdim = true }):ones_like():dropout(), "
      .. "a * a:sum({ 2, 3 }, { keepdim = true }):ones_like():dropout(), (a * a:sum():ones_like():dropout()):unsqueeze(1)",
    skip = { vmap = "each example draws its own mask" } },
  { "a:bilinear(b, c, d)", { 5, 3 }, { 5, 2 }, { 2, 3, 2 }, { 2 }, like = "lg.einsum('ni,kij,nj->nk', a, c, b) + d", slack = 4 },
  { "a:bilinear(b, c)", { 2 }, { 3 }, { 4, 2, 3 }, like = "lg.einsum('i,kij,j->k', a, c, b)", slack = 4 },

  { "a:hinge_loss(b, { p = 2 })", { 4, 3 }, LABELS, like = "(1 - a * (2 * b:one_hot(a:size(2)) - 1)):relu():square():sum() / #a" },
  { "a:multi_margin_loss(b, { margin = 2 })", { values = { { 1, 2, -3 }, { 0.5, 0, 1 } } }, integers { 1, 3 },
    want = (3 + 1.5 + 1) / 6 },
  { "a:hinge_embedding_loss(b, { reduction = 'none' })", { values = { 2, 0.25, 3 } }, SIGNS, want = { 2, 0.75, 0 } },
  { "a:margin_ranking_loss(b, c, { margin = 0.5 })", { 3 }, { 3 }, SIGNS, like = "(0.5 - c * (a - b)):relu():mean()" },
  { "a:triplet_margin_loss(b, c, { p = 1, swap = true, eps = 0 })", { 4, 3 }, { 4, 3 }, { 4, 3 },
    like = "((a - b):abs():sum(-1) - (a - c):abs():sum(-1):minimum((b - c):abs():sum(-1)) + 1):relu():mean()" },
  { "a:contrastive_loss(b, c, { margin = 7, reduction = 'none' })", { values = { { 3, 1 }, { 4, 4 } } },
    { values = { { 1, 1 }, { 1, 0 } } }, integers { 1, 0 }, want = { 2, 2 } },
  { "a:cosine_embedding_loss(b, c, { margin = -0.5 })", { 3, 4 }, { 3, 4 }, SIGNS,
    like = "((c + 1) / 2 + (1 - c) / 4 - c * (a * b):sum(2) / a:norm(2) / b:norm(2)):relu():mean()" },
  { "a:gaussian_nll_loss(b, c, { full = true, reduction = 'none' })", { 2, 3 }, { 2, 3 }, { 2, 1, low = 0.5, high = 2 },
    each = function(x, t, var) return (math.log(2 * math.pi * var) + (x - t) ^ 2 / var) / 2 end, skip = FIXED },
  { "a:gaussian_kl_divergence(b)", { 2, 3 }, { 2, 3 }, like = "(a:square() + b:exp() - b - 1):sum() / 2" },
}
