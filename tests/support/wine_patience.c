/* Preloaded into Wine 8 by `windows-python`, so that reading a job's memory cannot hang the job.
 *
 * wineserver stops a thread with ptrace to read its process, and sets an alarm of 3 s on that wait. A thread
 * that is loading TensorFlow's 900 MB DLL from a cold disk can take longer. The server then gives up, the
 * SIGSTOP takes hold of the whole process, and every other thread stays stopped, even those started later.
 * Windows stops nothing to read memory. Wine sets no other alarm.
 */
#include <sys/syscall.h>
#include <unistd.h>

unsigned alarm(unsigned seconds) { return syscall(SYS_alarm, 60 * seconds); }
