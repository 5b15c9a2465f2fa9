; Of the system, this uses only a clock and a yield: POSIX's or Windows'. The rest is Python's.
declare i32 @clock_gettime(i32, ptr)
declare i32 @sched_yield()
declare i32 @_timespec64_get(ptr, i32)
declare i32 @SwitchToThread()
declare i64 @PyThread_get_thread_ident()
declare i32 @PyThread_acquire_lock_timed(ptr, i64, i32)
declare void @PyThread_release_lock(ptr)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_Restore(ptr, ptr, ptr)

@main.thread = internal global i64 0
@last.check = internal global i64 0
; What a signal handler raised: its type, value and traceback.
@raised = internal global [3 x ptr] zeroinitializer

define void @configure(i64 %main.thread) {
  store i64 %main.thread, ptr @main.thread
  ret void
}

define internal i64 @nanoseconds() {
  %time = alloca [2 x i64]
  store [2 x i64] zeroinitializer, ptr %time
  call i32 $READ_CLOCK
  %seconds = load i64, ptr %time
  %second.field = getelementptr i64, ptr %time, i64 1
  %fraction = load i64, ptr %second.field
  %scaled = mul i64 %seconds, 1000000000
  %total = add i64 %scaled, %fraction
  ret i64 %total
}

; The nanoseconds that `count` calls take. It ends early if a call sets the status word.
define i64 @repeat(ptr %function, ptr %argument, i64 %count, ptr %status) {
entry:
  %start = call i64 @nanoseconds()
  br label %loop
loop:
  %done = phi i64 [0, %entry], [%next, %loop]
  call void %function(ptr %argument)
  %next = add i64 %done, 1
  %unfinished = icmp slt i64 %next, %count
  %state = load i64, ptr %status
  %well = icmp eq i64 %state, 0
  %more = and i1 %unfinished, %well
  br i1 %more, label %loop, label %exit
exit:
  %end = call i64 @nanoseconds()
  %elapsed = sub i64 %end, %start
  ret i64 %elapsed
}

; Whether the call should stop. On the main thread it runs Python's signal handlers, at most every 0.1 s,
; and the answer is yes if one raises. Other threads learn of that from the status word.
define zeroext i1 @poll.signals(ptr %status) {
entry:
  %state = load atomic i64, ptr %status monotonic, align 8
  %stopped = icmp ne i64 %state, 0
  br i1 %stopped, label %stop, label %running
running:
  %thread = call i64 @PyThread_get_thread_ident()
  %main.thread = load i64, ptr @main.thread
  %is.main = icmp eq i64 %thread, %main.thread
  br i1 %is.main, label %main, label %go.on
main:
  %now = call i64 @nanoseconds()
  %last = load i64, ptr @last.check
  %since = sub i64 %now, %last
  %due = icmp sgt i64 %since, 100000000
  br i1 %due, label %check, label %go.on
check:
  store i64 %now, ptr @last.check
  %gil = call i32 @PyGILState_Ensure()
  %outcome = call i32 @PyErr_CheckSignals()
  %raised = icmp ne i32 %outcome, 0
  br i1 %raised, label %keep, label %release
keep:
  %value = getelementptr ptr, ptr @raised, i64 1
  %traceback = getelementptr ptr, ptr @raised, i64 2
  call void @PyErr_Fetch(ptr @raised, ptr %value, ptr %traceback)
  store atomic i64 $INTERRUPTED, ptr %status monotonic, align 8
  br label %release
release:
  call void @PyGILState_Release(i32 %gil)
  ret i1 %raised
go.on:
  ret i1 false
stop:
  ret i1 true
}

; Raises what `poll.signals` kept. The caller holds Python's lock.
define void @raise.kept() {
  %kept = load [3 x ptr], ptr @raised
  store [3 x ptr] zeroinitializer, ptr @raised
  %type = extractvalue [3 x ptr] %kept, 0
  %value = extractvalue [3 x ptr] %kept, 1
  %traceback = extractvalue [3 x ptr] %kept, 2
  call void @PyErr_Restore(ptr %type, ptr %value, ptr %traceback)
  ret void
}

; A semaphore is a count, which is -1 while its thread sleeps, and the lock that it sleeps on.
%Semaphore = type { i64, ptr }
; A stage, its arguments, the part to run, and the number of parts.
%Task = type { ptr, ptr, i64, i64 }
; A helper's mailbox, as in pool.py: that it has a task, and the task, in the cache line that the helper
; watches; then that it has finished, in the line that the sender watches.
%Mailbox = type { %Semaphore, { %Task, [$AFTER_TASK x i8] }, %Semaphore, [$AFTER_FINISHED x i8] }

define void @post(ptr %semaphore) {
entry:
  %before = atomicrmw add ptr %semaphore, i64 1 acq_rel
  %asleep = icmp slt i64 %before, 0
  br i1 %asleep, label %wake, label %exit
wake:
  %lock.field = getelementptr %Semaphore, ptr %semaphore, i64 0, i32 1
  %lock = load ptr, ptr %lock.field
  call void @PyThread_release_lock(ptr %lock)
  br label %exit
exit:
  ret void
}

; Waking a thread takes tens of microseconds, so it spins for a moment before it sleeps.
; It yields now and then, in case the thread that it waits for needs this core.
; With a status word, it wakes every 0.1 s to look for signals.
define internal void @await(ptr %semaphore, ptr %status) {
entry:
  br label %spin
spin:
  %tries = phi i64 [0, %entry], [%next, %again], [%next, %yield]
  %count = load atomic i64, ptr %semaphore monotonic, align 8
  %arrived = icmp sgt i64 %count, 0
  br i1 %arrived, label %take, label %again
again:
  $PAUSE
  %next = add i64 %tries, 1
  %phase = and i64 %next, 255
  %due = icmp eq i64 %phase, 0
  br i1 %due, label %yield, label %spin
yield:
  call i32 $YIELD
  %patient = icmp slt i64 %next, 16384
  br i1 %patient, label %spin, label %take
take:
  %before = atomicrmw sub ptr %semaphore, i64 1 acq_rel
  %taken = icmp sgt i64 %before, 0
  br i1 %taken, label %exit, label %sleep
sleep:
  %lock.field = getelementptr %Semaphore, ptr %semaphore, i64 0, i32 1
  %lock = load ptr, ptr %lock.field
  %idle = icmp eq ptr %status, null
  %microseconds = select i1 %idle, i64 -1, i64 100000
  %slept = call i32 @PyThread_acquire_lock_timed(ptr %lock, i64 %microseconds, i32 0)
  %woken = icmp eq i32 %slept, 1
  br i1 %woken, label %exit, label %timed.out
timed.out:
  br i1 %idle, label %sleep, label %look
look:
  call i1 @poll.signals(ptr %status)
  br label %sleep
exit:
  ret void
}

; A helper thread. A task with no stage ends it.
define ptr @serve(ptr %mailbox) {
entry:
  %finished = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 2
  %task.field = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 1
  br label %loop
loop:
  call void @await(ptr %mailbox, ptr null)
  %task = load %Task, ptr %task.field
  %stage = extractvalue %Task %task, 0
  %dismissed = icmp eq ptr %stage, null
  br i1 %dismissed, label %exit, label %work
work:
  call void @run.subtree(ptr %mailbox, %Task %task, ptr null)
  call void @post(ptr %finished)
  br label %loop
exit:
  ret ptr null
}

; The parts form a tree, in which part p starts parts 4p + 1 to 4p + 4, runs itself, and waits for them.
; So the time to start and end a stage grows only with the logarithm of the number of threads.
define internal void @run.subtree(ptr %own.mailbox, %Task %task, ptr %status) {
entry:
  %stage = extractvalue %Task %task, 0
  %arguments = extractvalue %Task %task, 1
  %part = extractvalue %Task %task, 2
  %parts = extractvalue %Task %task, 3
  %back = sub i64 0, %part
  %mailboxes = getelementptr %Mailbox, ptr %own.mailbox, i64 %back
  %scaled = mul i64 %part, 4
  %first = add i64 %scaled, 1
  %limit = add i64 %first, 4
  %end = call i64 @llvm.smin.i64(i64 %limit, i64 %parts)
  br label %sending
sending:
  %child = phi i64 [%first, %entry], [%next, %send]
  %unsent = icmp slt i64 %child, %end
  br i1 %unsent, label %send, label %work
send:
  %mailbox = getelementptr %Mailbox, ptr %mailboxes, i64 %child
  %task.field = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 1
  %its.task = insertvalue %Task %task, i64 %child, 2
  store %Task %its.task, ptr %task.field
  call void @post(ptr %mailbox)
  %next = add i64 %child, 1
  br label %sending
work:
  call void %stage(ptr %arguments, i64 %part)
  br label %joining
joining:
  %helper = phi i64 [%first, %work], [%later, %join]
  %unjoined = icmp slt i64 %helper, %end
  br i1 %unjoined, label %join, label %exit
join:
  %finished = getelementptr %Mailbox, ptr %mailboxes, i64 %helper, i32 2
  call void @await(ptr %finished, ptr %status)
  %later = add i64 %helper, 1
  br label %joining
exit:
  ret void
}

; Runs parts 1 and up on the helpers, and part 0 here.
define void @share(ptr %mailboxes, ptr %stage, ptr %arguments, i64 %parts, ptr %status) {
  %staged = insertvalue %Task zeroinitializer, ptr %stage, 0
  %argued = insertvalue %Task %staged, ptr %arguments, 1
  %task = insertvalue %Task %argued, i64 %parts, 3
  call void @run.subtree(ptr %mailboxes, %Task %task, ptr %status)
  ret void
}

; Stands in for `share` where the helpers cannot be had: it runs every part here, in turn.
define void @run.alone(ptr %mailboxes, ptr %stage, ptr %arguments, i64 %parts, ptr %status) {
entry:
  br label %work
work:
  %part = phi i64 [0, %entry], [%next, %work]
  call void %stage(ptr %arguments, i64 %part)
  %next = add i64 %part, 1
  %more = icmp slt i64 %next, %parts
  br i1 %more, label %work, label %exit
exit:
  ret void
}
