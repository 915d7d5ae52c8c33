-- What a user would do, step by step. trial.py runs this in an empty project.

local function step(name, is_done)
  assert(vim.wait(30000, is_done, 20), "failed: " .. name)
  io.write("ok: ", name, "\n")
end

local function findings(buffer)
  return #vim.diagnostic.get(buffer)
end

local function type_lines(lines)
  vim.api.nvim_buf_set_lines(0, 0, -1, false, lines)
end

local function has_lines(lines)
  return vim.deep_equal(vim.api.nvim_buf_get_lines(0, 0, -1, false), lines)
end

local import, config = "import sys, tensorflow as tf", "config = tf.ConfigProto()"
local session, growth = "session = tf.Session(config=config)", "config.gpu_options.allow_growth = True  # 🚀"

vim.cmd.edit("train.py")
local script = vim.api.nvim_get_current_buf()
step("the server attaches", function() return #vim.lsp.get_clients({ bufnr = script }) == 1 end)

type_lines({ import, config, session, growth })
step("a finding appears in unsaved text", function() return findings(script) == 1 end)

vim.api.nvim_win_set_cursor(0, { 4, 3 })
vim.lsp.buf.hover()
step("hover explains it", function()
  local window = vim.b[script].lsp_floating_preview
  return window and vim.fn.getbufoneline(vim.fn.winbufnr(window), 1):find("config-set-too-late", 1, true)
end)

vim.lsp.buf.code_action({ apply = true, filter = function(action) return action.isPreferred end })
step("the quick fix mends it", function() return has_lines({ import, config, growth, session }) and findings(script) == 0 end)

type_lines({ import, config, session, growth })
step("it comes back", function() return findings(script) == 1 end)
vim.lsp.buf.code_action({ apply = true, context = { only = { "source.fixAll.tfmemlint" }, diagnostics = {} } })
step("fix all mends it", function() return has_lines({ import, config, growth, session }) and findings(script) == 0 end)

vim.cmd.write()
type_lines({ import, config, session, 'if sys.argv[1] == "grow":', "    " .. growth })
step("it comes back in a branch", function() return findings(script) == 1 end)
vim.cmd.edit("job.slurm")
type_lines({ "python train.py fixed" })
step("a launcher that skips the branch clears it", function() return findings(script) == 0 end)
type_lines({ "python train.py grow" })
step("a launcher that takes the branch brings it up", function() return findings(script) == 1 end)
