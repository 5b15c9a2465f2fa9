declare i32 @clock_gettime(i32, ptr)
declare i32 @sem_post(ptr)
declare i32 @sem_wait(ptr)
declare i32 @sem_trywait(ptr)
declare i32 @sched_yield()

define internal i64 @now(i32 %clock) {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 %clock, ptr %time)
  %seconds = load i64, ptr %time
  %second.field = getelementptr i64, ptr %time, i64 1
  %nanoseconds = load i64, ptr %second.field
  %scaled = mul i64 %seconds, 1000000000
  %total = add i64 %scaled, %nanoseconds
  ret i64 %total
}

define i64 @repeat(ptr %function, ptr %argument, i64 %count, i32 %clock) {
entry:
  %start = call i64 @now(i32 %clock)
  br label %loop
loop:
  %done = phi i64 [0, %entry], [%next, %loop]
  call void %function(ptr %argument)
  %next = add i64 %done, 1
  %more = icmp slt i64 %next, %count
  br i1 %more, label %loop, label %exit
exit:
  %end = call i64 @now(i32 %clock)
  %elapsed = sub i64 %end, %start
  ret i64 %elapsed
}

; A helper thread's mailbox: two semaphores, on cache lines of their own, and its task.
%Mailbox = type { [8 x i64], [8 x i64], ptr, ptr, i64, [5 x i64] }

; Waking a thread takes tens of microseconds, so it polls for a moment before it sleeps.
; It yields now and then, in case the thread that it waits for needs this core.
define internal void @await(ptr %semaphore) {
entry:
  br label %poll
poll:
  %tries = phi i64 [0, %entry], [%next, %again], [%next, %yield]
  %polled = call i32 @sem_trywait(ptr %semaphore)
  %arrived = icmp eq i32 %polled, 0
  br i1 %arrived, label %exit, label %again
again:
  %next = add i64 %tries, 1
  %phase = and i64 %next, 1023
  %due = icmp eq i64 %phase, 0
  br i1 %due, label %yield, label %poll
yield:
  call i32 @sched_yield()
  %patient = icmp slt i64 %next, 60000
  br i1 %patient, label %poll, label %sleep
sleep:
  %slept = call i32 @sem_wait(ptr %semaphore)
  %woken = icmp eq i32 %slept, 0
  br i1 %woken, label %exit, label %sleep
exit:
  ret void
}

define void @serve(ptr %mailbox) {
entry:
  %finished = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 1
  %stage.field = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 2
  %arguments.field = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 3
  %part.field = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 4
  br label %loop
loop:
  call void @await(ptr %mailbox)
  %stage = load ptr, ptr %stage.field
  %arguments = load ptr, ptr %arguments.field
  %part = load i64, ptr %part.field
  call void %stage(ptr %arguments, i64 %part)
  call i32 @sem_post(ptr %finished)
  br label %loop
}

; Runs parts 1 and up on the helpers, and part 0 here. There are at least two parts.
define void @share(ptr %mailboxes, ptr %stage, ptr %arguments, i64 %parts) {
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
  call i32 @sem_post(ptr %mailbox)
  %next = add i64 %part, 1
  %unsent = icmp slt i64 %next, %parts
  br i1 %unsent, label %send, label %work
work:
  call void %stage(ptr %arguments, i64 0)
  br label %join
join:
  %helper = phi i64 [1, %work], [%later, %join]
  %finished = getelementptr %Mailbox, ptr %mailboxes, i64 %helper, i32 1
  call void @await(ptr %finished)
  %later = add i64 %helper, 1
  %unjoined = icmp slt i64 %later, %parts
  br i1 %unjoined, label %join, label %exit
exit:
  ret void
}
