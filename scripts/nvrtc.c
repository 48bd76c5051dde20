// nvrtc SOURCE OPTION...: writes the PTX of SOURCE to standard output. NVRTC comes with no program of its own.
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, const char **words) {
  char *source = NULL;
  size_t size = 0;
  FILE *file = fopen(words[1], "r");
  if (!file || getdelim(&source, &size, 0, file) < 0) return perror(words[1]), 1;

  nvrtcProgram program;
  nvrtcCreateProgram(&program, source, words[1], 0, NULL, NULL);
  nvrtcResult failed = nvrtcCompileProgram(program, count - 2, words + 2);
  (failed ? nvrtcGetProgramLogSize : nvrtcGetPTXSize)(program, &size);
  char *text = calloc(size + 1, 1);
  (failed ? nvrtcGetProgramLog : nvrtcGetPTX)(program, text);
  fputs(text, failed ? stderr : stdout);
  return failed != NVRTC_SUCCESS;
}
