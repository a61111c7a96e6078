//go:build cgo && linux

package dl

/*
#include <pthread.h>
#include <signal.h>

// Calls may overlap, and a later one could see a library's handlers. So all use what the first of them saved.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sigaction saved[NSIG];
static int calls;

static void ccl_save_signals(stack_t *stack) {
	sigaltstack(NULL, stack);
	pthread_mutex_lock(&lock);
	if (calls++ == 0)
		for (int number = 1; number < NSIG; number++) sigaction(number, NULL, &saved[number]);
	pthread_mutex_unlock(&lock);
}

static void ccl_restore_signals(const stack_t *stack) {
	sigaltstack(stack, NULL);
	pthread_mutex_lock(&lock);
	for (int number = 1; number < NSIG; number++) {
		struct sigaction now, *before = &saved[number];
		if (sigaction(number, NULL, &now) != 0) continue;
		// Go has one handler for all signals. Where that is new, the program has called signal.Notify meanwhile.
		if (now.sa_handler != before->sa_handler ? now.sa_handler != saved[SIGURG].sa_handler : now.sa_flags != before->sa_flags)
			sigaction(number, before, NULL);
	}
	calls--;
	pthread_mutex_unlock(&lock);
}
*/
import "C"

import "runtime"

// KeepSignals makes a call into a library, and then puts back the process's signal handlers and the thread's
// alternate stack. Libraries install handlers to dump their stacks, after which Go can neither recover from a nil
// dereference nor receive a signal. Open does this itself; use it around calls that start a runtime or load plugins.
func KeepSignals(call func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var stack C.stack_t
	C.ccl_save_signals(&stack)
	defer C.ccl_restore_signals(&stack)
	call()
}
