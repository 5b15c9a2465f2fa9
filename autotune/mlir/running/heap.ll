; The sparsifier frees neither its result nor all of its temporaries. So each block that it allocates joins
; a ring, through two pointers in front of it, and autotune_release frees whatever is still there.

declare noalias ptr @malloc(i64)
declare void @free(ptr)
declare ptr @memset(ptr, i32, i64)

%Link = type { ptr, ptr }
@ring = internal global %Link { ptr @ring, ptr @ring }

define internal noalias ptr @tracked_malloc(i64 %size) noinline {
  %padded = add i64 %size, 16
  %link = call ptr @malloc(i64 %padded)
  %next = load ptr, ptr @ring
  %link.previous = getelementptr %Link, ptr %link, i64 0, i32 1
  %next.previous = getelementptr %Link, ptr %next, i64 0, i32 1
  store ptr %next, ptr %link
  store ptr @ring, ptr %link.previous
  store ptr %link, ptr %next.previous
  store ptr %link, ptr @ring
  %block = getelementptr %Link, ptr %link, i64 1
  ret ptr %block
}

define internal void @tracked_free(ptr %block) noinline {
  %link = getelementptr %Link, ptr %block, i64 -1
  %link.previous = getelementptr %Link, ptr %link, i64 0, i32 1
  %next = load ptr, ptr %link
  %previous = load ptr, ptr %link.previous
  %next.previous = getelementptr %Link, ptr %next, i64 0, i32 1
  store ptr %next, ptr %previous
  store ptr %previous, ptr %next.previous
  call void @free(ptr %link)
  ret void
}

define void @autotune_release() {
entry:
  br label %test
test:
  %link = load ptr, ptr @ring
  %empty = icmp eq ptr %link, @ring
  br i1 %empty, label %exit, label %release
release:
  %block = getelementptr %Link, ptr %link, i64 1
  call void @tracked_free(ptr %block)
  br label %test
exit:
  ret void
}
