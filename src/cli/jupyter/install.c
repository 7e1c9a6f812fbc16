#include <errno.h>
#include <jansson.h>
#include <limits.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "jupyter.h"

static bool fail(const char *subject, const char *why) {
  fprintf(stderr, "neap: cannot install the kernel: %s: %s\n", subject, why);
  return false;
}

// In Jupyter's order, for which an empty variable is unset.
static bool find_spec_path(char path[PATH_MAX]) {
  static const char *const places[][2] = {
      {"JUPYTER_DATA_DIR", ""}, {"XDG_DATA_HOME", "/jupyter"}, {"HOME", "/.local/share/jupyter"}};
  const char *root = NULL, *rest = NULL;
  for (size_t i = 0; !(root && *root) && i < sizeof places / sizeof *places; i++)
    root = getenv(places[i][0]), rest = places[i][1];
  if (!(root && *root)) {
    const struct passwd *user = getpwuid(getuid());
    if (!user) return fail("there is no home folder", "set JUPYTER_DATA_DIR");
    root = user->pw_dir;
  }
  return snprintf(path, PATH_MAX, "%s%s/kernels/neap/kernel.json", root, rest) < PATH_MAX ||
         fail(root, strerror(ENAMETOOLONG));
}

static bool make_folders_of(char *path) {
  for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
    *slash = '\0';
    if (mkdir(path, 0777) != 0 && errno != EEXIST) return fail(path, strerror(errno));
  }
  return true;
}

// An earlier one stays whole if this fails.
static bool write_spec(const json_t *spec, const char *path) {
  char draft[PATH_MAX + 16];
  snprintf(draft, sizeof draft, "%s.%d", path, (int)getpid());
  if (json_dump_file(spec, draft, JSON_INDENT(2)) == 0 && rename(draft, path) == 0) return true;
  fail(path, strerror(errno));
  remove(draft);
  return false;
}

bool neap_install_kernel(void) {
  char path[PATH_MAX], program[PATH_MAX];
  if (!realpath("/proc/self/exe", program)) return fail("/proc/self/exe", strerror(errno));
  json_t *spec = json_pack("{s[sss]ssssss}", "argv", program, "--kernel", "{connection_file}", "display_name",
                           "neap", "language", "lua", "interrupt_mode", "message");
  if (!spec) return fail(program, "Jupyter needs a path in UTF-8");
  bool is_installed = find_spec_path(path) && make_folders_of(path) && write_spec(spec, path);
  json_decref(spec);
  if (is_installed) printf("Installed the kernel neap as %s\n", path);
  return is_installed;
}
