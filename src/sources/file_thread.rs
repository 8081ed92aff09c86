//! A thread for one file. A call on a hung mount cannot be cancelled, so it must not run on a thread
//! that anything else needs, and the calls that follow it must not each take another.

use std::{io, thread};

use tokio::sync::{mpsc, oneshot};

type Work = Box<dyn FnOnce() + Send>;

/// The thread ends when this is dropped and its present call has returned.
pub struct FileThread(mpsc::Sender<Work>);

impl FileThread {
    pub fn start() -> io::Result<Self> {
        // Past these, callers wait in their own futures, which go at their deadlines.
        const MAX_QUEUED: usize = 16;
        let (sender, mut queue) = mpsc::channel::<Work>(MAX_QUEUED);
        thread::Builder::new().name("file".into()).spawn(move || {
            while let Some(work) = queue.blocking_recv() {
                work();
            }
        })?;
        Ok(Self(sender))
    }

    /// Calls are made in order. One whose future is dropped before its turn is not made.
    pub async fn run<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (answer, answered) = oneshot::channel();
        let work = move || {
            if !answer.is_closed() {
                answer.send(call()).ok();
            }
        };
        let ended = || io::Error::other("the file's thread has ended");
        self.0.send(Box::new(work)).await.map_err(|_| ended())?;
        answered.await.map_err(|_| ended())?
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_call_that_hangs_takes_one_thread_however_many_follow_it() {
        let [hung, healthy] = [(); 2].map(|()| FileThread::start().unwrap());
        let (release, released) = std::sync::mpsc::channel::<()>();
        let mut first = Box::pin(hung.run(move || Ok(released.recv().is_ok())));
        assert!((&mut first).now_or_never().is_none());

        let made = Arc::new(AtomicUsize::new(0));
        for _ in 0..1000 {
            let made = made.clone();
            let abandoned = hung.run(move || Ok(made.fetch_add(1, Ordering::Relaxed)));
            assert!(abandoned.now_or_never().is_none());
        }
        assert_eq!(healthy.run(|| Ok(1)).await.unwrap(), 1);

        release.send(()).unwrap();
        assert!(first.await.unwrap());
        hung.run(|| Ok(())).await.unwrap();
        assert_eq!(made.load(Ordering::Relaxed), 0);
    }
}
