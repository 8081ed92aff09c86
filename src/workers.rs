//! Moves work on large messages off the thread that serves the sockets.
//!
//! Each kind of work has workers of its own, so that none can take those that another needs.

use tokio::sync::Semaphore;

/// Work on up to this many bytes is done in place, where it takes less than a hand-over would.
pub const SMALL: usize = 16 * 1024;
/// Work on more than this is kept apart, so that an ordinary message never queues behind it.
pub const HUGE: usize = 1024 * 1024;

/// For reading a request, or a source for it.
pub static REQUESTS: Workers = Workers::with_one_for_huge_work(2);

pub struct Workers {
    ordinary: Semaphore,
    huge: Option<Semaphore>,
}

impl Workers {
    pub const fn single() -> Self {
        Self {
            ordinary: Semaphore::const_new(1),
            huge: None,
        }
    }

    pub const fn with_one_for_huge_work(ordinary: usize) -> Self {
        Self {
            ordinary: Semaphore::const_new(ordinary),
            huge: Some(Semaphore::const_new(1)),
        }
    }

    /// Does `work` on `size` bytes. If the future is dropped before a worker is free, it is not done.
    pub async fn run<T: Send + 'static>(
        &'static self,
        size: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        if size <= SMALL {
            return work();
        }
        self.hand_over(size, work).await
    }

    /// Uses a worker however few the bytes are, for work as costly as checking a signature.
    pub async fn hand_over<T: Send + 'static>(
        &'static self,
        size: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let for_huge_work = self.huge.as_ref().filter(|_| size > HUGE);
        let permit = for_huge_work.unwrap_or(&self.ordinary).acquire().await;
        let working = tokio::task::spawn_blocking(move || {
            let result = work();
            drop(permit);
            result
        });
        match working.await {
            Ok(result) => result,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is shutting down, and is about to drop this task.
            Err(_) => std::future::pending().await,
        }
    }
}

/// Lowers this thread's priority, so that on few cores the sockets' thread does not wait for one.
pub fn give_way_to_sockets() {
    // Elsewhere a priority belongs to the whole process.
    #[cfg(target_os = "linux")]
    rustix::process::nice(5).ok();
}
