use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::error::{Error, Result};

/// Linux's limit on the symbolic links followed while resolving one path.
const MAX_SYMLINK_COUNT: usize = 40;

/// Writes a file atomically: after any failure, `path` has either its old content or all of the
/// new.
///
/// A symbolic link is followed. A replaced file keeps its owner, group and mode, and on Linux its
/// ACL; if the process may not assign the group, permissions are reduced so that no user gains
/// access. A device or a pipe is written directly, and a file descriptor such as `/dev/stdout` at
/// its current offset.
pub fn write_atomically(
    path: impl AsRef<Path>,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<()> {
    let path = path.as_ref();
    replace(path, write).map_err(|source| Error::Io { path: path.to_owned(), source })
}

enum Target {
    Descriptor(File),
    Path(PathBuf),
}

fn replace(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let target = match resolve_target(path)? {
        Target::Descriptor(mut file) => return write(&mut file),
        Target::Path(target) => target,
    };
    let existing = fs::metadata(&target).ok();
    if let Some(old) = &existing {
        // A rename would replace even a read-only file, so write permission is checked first.
        let mut file = File::options().write(true).open(&target)?;
        if !old.is_file() {
            return write(&mut file);
        }
    }
    let directory = target.parent().ok_or(io::ErrorKind::IsADirectory)?;
    // Until it has the old file's permissions, only its owner may open the temporary file.
    let mode = if existing.is_some() { 0o600 } else { 0o666 };
    let temp_file = write_temp_file(directory, mode, |file| {
        existing.map_or(Ok(()), |old| copy_permissions(&target, &old, file))?;
        write(file).and_then(|()| file.sync_all())
    })?;
    temp_file.persist(target).map_err(|failure| failure.error)
}

/// Follows symbolic links one at a time, because `canonicalize` would resolve `/dev/stdout` to the
/// file that the shell redirected it to.
fn resolve_target(path: &Path) -> io::Result<Target> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_SYMLINK_COUNT {
        let directory = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
        #[cfg(unix)]
        if let Some(file) = open_descriptor(directory, &path)? {
            return Ok(Target::Descriptor(file));
        }
        match fs::read_link(&path) {
            Ok(link) => path = directory.join(link),
            Err(_) => return Ok(Target::Path(path)),
        }
    }
    Err(io::Error::other("too many levels of symbolic links"))
}

/// Opens `path` without truncating it if its parent `directory` lists a process's file descriptors.
#[cfg(unix)]
#[allow(unsafe_code)]
fn open_descriptor(directory: &Path, path: &Path) -> io::Result<Option<File>> {
    let directory = fs::canonicalize(directory)?;
    let is_current_process =
        fs::canonicalize("/dev/fd").is_ok_and(|fd_directory| fd_directory == directory);
    match path.file_name().and_then(|name| name.to_str()?.parse().ok()) {
        Some(number) if is_current_process => {
            fs::metadata(path)?;
            // SAFETY: the descriptor is open, since its directory entry exists, and it is borrowed
            // only to be duplicated. The duplicate shares its offset and append mode.
            let descriptor = unsafe { std::os::fd::BorrowedFd::borrow_raw(number) };
            Ok(Some(descriptor.try_clone_to_owned()?.into()))
        }
        Some(_) if directory.starts_with("/proc") => {
            File::options().append(true).open(path).map(Some)
        }
        _ => Ok(None),
    }
}

/// Gives `file` the owner, group, ACL and mode of the file at `old_path`.
#[cfg(unix)]
fn copy_permissions(old_path: &Path, old: &Metadata, file: &File) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

    let is_group_kept = fchown(file, None, Some(old.gid())).is_ok();
    let has_acl = copy_acl(old_path, file, is_group_kept)?;
    // The set-user-ID and set-group-ID bits are dropped, as a write to the old file would drop them.
    let mode = old.mode() & 0o777;
    // Under another group, users move between the group and other classes, so both classes get only
    // the permissions common to them. An ACL may deny even those to some users.
    let common = if has_acl { 0 } else { (mode >> 3) & mode & 0o7 };
    let mode = if is_group_kept { mode } else { mode & 0o700 | common << 3 | common };
    file.set_permissions(fs::Permissions::from_mode(mode))?;
    // Only a privileged process may assign the owner; any other becomes the owner itself.
    drop(fchown(file, Some(old.uid()), None));
    Ok(())
}

#[cfg(not(unix))]
fn copy_permissions(_: &Path, old: &Metadata, file: &File) -> io::Result<()> {
    file.set_permissions(old.permissions())
}

/// Removes the ACL that `file` inherited from its directory, copies that of `old_path` if
/// `is_group_kept`, and returns whether `old_path` has one.
#[cfg(target_os = "linux")]
fn copy_acl(old_path: &Path, file: &File, is_group_kept: bool) -> io::Result<bool> {
    use rustix::fs::{XattrFlags, fremovexattr, fsetxattr, getxattr};
    use rustix::io::Errno;

    const ACL_ATTRIBUTE: &str = "system.posix_acl_access";
    /// The kernel's `XATTR_SIZE_MAX`.
    const MAX_ATTRIBUTE_BYTES: usize = 1 << 16;

    let mut acl = vec![0; MAX_ATTRIBUTE_BYTES];
    let length = match getxattr(old_path, ACL_ATTRIBUTE, &mut acl[..]) {
        Err(Errno::NOTSUP) => return Ok(false),
        Err(Errno::NODATA) => 0,
        result => result?,
    };
    if length > 0 && is_group_kept {
        fsetxattr(file, ACL_ATTRIBUTE, &acl[..length], XattrFlags::empty())?;
    } else {
        match fremovexattr(file, ACL_ATTRIBUTE) {
            Err(Errno::NODATA | Errno::NOTSUP) => {}
            result => result?,
        }
    }
    Ok(length > 0)
}

#[cfg(all(unix, not(target_os = "linux")))]
fn copy_acl(_: &Path, _: &File, _: bool) -> io::Result<bool> {
    Ok(false)
}

/// Creates a hidden file with the Unix `mode` in `directory`, and calls `write` on it. On Linux the
/// file has no name until it is complete, so that a killed process leaves nothing behind.
#[cfg_attr(not(unix), allow(unused_variables))]
fn write_temp_file(
    directory: &Path,
    mode: u32,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<TempPath> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".kpca-");
    #[cfg(target_os = "linux")]
    {
        use std::os::fd::AsRawFd;

        use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, open};

        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        if let Ok(mut file) = open(directory, flags, Mode::from(mode)).map(File::from)
            && let handle = format!("/proc/self/fd/{}", file.as_raw_fd())
            && Path::new(&handle).exists()
        {
            write(&mut file)?;
            let link = |name: &Path| Ok(linkat(CWD, &handle, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
            return Ok(builder.make_in(directory, link)?.into_temp_path());
        }
    }
    let mut options = File::options();
    options.write(true).create_new(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, mode);
    let mut temp_file = builder.make_in(directory, |name| options.open(name))?;
    write(temp_file.as_file_mut())?;
    Ok(temp_file.into_temp_path())
}
