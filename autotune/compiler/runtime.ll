; Beyond POSIX, this uses only Python's own locks and its check for signals, which every platform has.
declare i32 @clock_gettime(i32, ptr)
declare i32 @sched_yield()
declare i64 @PyThread_get_thread_ident()
declare i32 @PyThread_acquire_lock_timed(ptr, i64, i32)
declare void @PyThread_release_lock(ptr)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_Restore(ptr, ptr, ptr)

@clock = internal global i32 0
@main.thread = internal global i64 0
@last.check = internal global i64 0
; What a signal handler raised: its type, value and traceback.
@raised = internal global [3 x ptr] zeroinitializer

define void @configure(i32 %clock, i64 %main.thread) {
  store i32 %clock, ptr @clock
  store i64 %main.thread, ptr @main.thread
  ret void
}

define internal i64 @nanoseconds() {
  %time = alloca [2 x i64]
  %clock = load i32, ptr @clock
  call i32 @clock_gettime(i32 %clock, ptr %time)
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

; pool.py has the same two layouts. A semaphore is a count, which is -1 while its thread sleeps on the lock.
%Semaphore = type { i64, ptr, [$PADDING x i8] }
; A helper thread's mailbox: that it has a task; that it has finished; the task's stage, arguments and part.
%Mailbox = type { %Semaphore, %Semaphore, ptr, ptr, i64, [$TASK_PADDING x i8] }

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
  %next = add i64 %tries, 1
  %phase = and i64 %next, 4095
  %due = icmp eq i64 %phase, 0
  br i1 %due, label %yield, label %spin
yield:
  call i32 @sched_yield()
  %patient = icmp slt i64 %next, 250000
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
  %finished = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 1
  %stage.field = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 2
  %arguments.field = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 3
  %part.field = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 4
  br label %loop
loop:
  call void @await(ptr %mailbox, ptr null)
  %stage = load ptr, ptr %stage.field
  %dismissed = icmp eq ptr %stage, null
  br i1 %dismissed, label %exit, label %work
work:
  %arguments = load ptr, ptr %arguments.field
  %part = load i64, ptr %part.field
  call void %stage(ptr %arguments, i64 %part)
  call void @post(ptr %finished)
  br label %loop
exit:
  ret ptr null
}

; Runs parts 1 and up on the helpers, and part 0 here. There are at least two parts.
define void @share(ptr %mailboxes, ptr %stage, ptr %arguments, i64 %parts, ptr %status) {
entry:
  br label %send
send:
  %part = phi i64 [1, %entry], [%next, %send]
  %mailbox = getelementptr %Mailbox, ptr %mailboxes, i64 %part
  %stage.field = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 2
  %arguments.field = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 3
  %part.field = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 4
  store ptr %stage, ptr %stage.field
  store ptr %arguments, ptr %arguments.field
  store i64 %part, ptr %part.field
  call void @post(ptr %mailbox)
  %next = add i64 %part, 1
  %unsent = icmp slt i64 %next, %parts
  br i1 %unsent, label %send, label %work
work:
  call void %stage(ptr %arguments, i64 0)
  br label %join
join:
  %helper = phi i64 [1, %work], [%later, %join]
  %finished = getelementptr %Mailbox, ptr %mailboxes, i64 %helper, i32 1
  call void @await(ptr %finished, ptr %status)
  %later = add i64 %helper, 1
  %unjoined = icmp slt i64 %later, %parts
  br i1 %unjoined, label %join, label %exit
exit:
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
