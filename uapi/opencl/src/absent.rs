//! The calls of features that no device has. The loader jumps through a slot without looking, so
//! each has a function, which answers as the specification and its Appendix H say.

use std::ffi::c_void;
use std::ptr::null_mut;

use opencl_sys::*;

use crate::abi::{Handle, Out};
use crate::context::Context;
use crate::icd::{EntryPoints, dispatch};
use crate::program::Program;
use crate::queue::Queue;
use crate::status::{Listener, Result, call, call_for, fail, require};

/// A call's first parameter, whose own error comes before the refusal.
trait Subject: Copy {
    fn check(self) -> Result;
    fn listener(self) -> impl Listener;
}

impl<T: tilewright_ffi::retained::Object<Api = crate::abi::OpenCl> + Listener> Subject
    for Handle<'_, T>
{
    fn check(self) -> Result {
        self.get().map(drop)
    }

    fn listener(self) -> impl Listener {
        self
    }
}

/// A handle of a type that has no objects, or another pointer that is never followed.
impl<T> Subject for *const T {
    fn check(self) -> Result {
        Ok(())
    }

    fn listener(self) -> impl Listener {}
}

/// Fills slots with functions that fail with a code and a reason. `-> pointer` marks one that has a
/// further parameter for its code, and returns null.
macro_rules! refuse {
    ($all:ident, $code:ident, $why:literal: $($name:ident $types:tt $(-> $returns:ident)?;)+) => {$(
        refuse!(@define $code, $why, $name $types $($returns)?);
        dispatch!($all: $name);
    )+};
    (@define $code:ident, $why:literal, $name:ident($first:ty $(, $rest:ty)*)) => {
        extern "C" fn $name(first: $first $(, _: $rest)*) -> cl_int {
            call(first.listener(), || first.check().and(Err(fail($code, $why))))
        }
    };
    (@define $code:ident, $why:literal, $name:ident($first:ty $(, $rest:ty)*) pointer) => {
        extern "C" fn $name(first: $first $(, _: $rest)*, code: Out<cl_int>) -> *mut c_void {
            let refusal = || first.check().and(Err(fail($code, $why)));
            call_for(first.listener(), code, null_mut(), refusal)
        }
    };
}

type Unknown = *const c_void;
type Data = *mut c_void;
type Format = *const cl_image_format;
type Sizes = *const usize;
type Events = *const cl_event;
type NewEvent = *mut cl_event;

pub fn entry_points(all: &mut EntryPoints) {
    images(all);
    execution(all);
    graphics(all);
}

fn images(all: &mut EntryPoints) {
    dispatch!(all: clGetSupportedImageFormats);
    refuse! { all, CL_INVALID_OPERATION, "no device has images or samplers":
        clCreateImage(Handle<Context>, cl_mem_flags, Format, *const cl_image_desc, Data) -> pointer;
        clCreateImageWithProperties(Handle<Context>, *const cl_mem_properties, cl_mem_flags, Format,
            *const cl_image_desc, Data) -> pointer;
        clCreateImage2D(Handle<Context>, cl_mem_flags, Format, usize, usize, usize, Data) -> pointer;
        clCreateImage3D(Handle<Context>, cl_mem_flags, Format, usize, usize, usize, usize, usize,
            Data) -> pointer;
        clCreateSampler(Handle<Context>, cl_bool, cl_addressing_mode, cl_filter_mode) -> pointer;
        clCreateSamplerWithProperties(Handle<Context>, *const cl_sampler_properties) -> pointer;
        clEnqueueReadImage(Handle<Queue>, cl_mem, cl_bool, Sizes, Sizes, usize, usize, Data,
            cl_uint, Events, NewEvent);
        clEnqueueWriteImage(Handle<Queue>, cl_mem, cl_bool, Sizes, Sizes, usize, usize, Unknown,
            cl_uint, Events, NewEvent);
        clEnqueueFillImage(Handle<Queue>, cl_mem, Unknown, Sizes, Sizes, cl_uint, Events, NewEvent);
        clEnqueueCopyImage(Handle<Queue>, cl_mem, cl_mem, Sizes, Sizes, Sizes, cl_uint, Events,
            NewEvent);
        clEnqueueCopyImageToBuffer(Handle<Queue>, cl_mem, cl_mem, Sizes, Sizes, usize, cl_uint,
            Events, NewEvent);
        clEnqueueCopyBufferToImage(Handle<Queue>, cl_mem, cl_mem, usize, Sizes, Sizes, cl_uint,
            Events, NewEvent);
        clEnqueueMapImage(Handle<Queue>, cl_mem, cl_bool, cl_map_flags, Sizes, Sizes, *mut usize,
            *mut usize, cl_uint, Events, NewEvent) -> pointer;
    }
    refuse! { all, CL_INVALID_MEM_OBJECT, "no memory object is an image":
        clGetImageInfo(Unknown, cl_image_info, usize, Data, *mut usize);
    }
    refuse! { all, CL_INVALID_SAMPLER, "no object is a sampler":
        clRetainSampler(Unknown);
        clReleaseSampler(Unknown);
        clGetSamplerInfo(Unknown, cl_sampler_info, usize, Data, *mut usize);
    }
}

fn execution(all: &mut EntryPoints) {
    refuse! { all, CL_INVALID_OPERATION, "no device has the pipes of OpenCL 2.0":
        clCreatePipe(Handle<Context>, cl_mem_flags, cl_uint, cl_uint,
            *const cl_pipe_properties) -> pointer;
    }
    refuse! { all, CL_INVALID_MEM_OBJECT, "no memory object is a pipe of OpenCL 2.0":
        clGetPipeInfo(Unknown, cl_pipe_info, usize, Data, *mut usize);
    }
    refuse! { all, CL_INVALID_OPERATION, "there are no queues on the device":
        clSetDefaultDeviceCommandQueue(Handle<Context>, cl_device_id, cl_command_queue);
    }
    refuse! { all, CL_INVALID_OPERATION, "a queue's properties cannot change; make another queue":
        clSetCommandQueueProperty(Handle<Queue>, cl_command_queue_properties, cl_bool,
            *mut cl_command_queue_properties);
    }
    refuse! { all, CL_INVALID_OPERATION, "no device runs native kernels":
        clEnqueueNativeKernel(Handle<Queue>, Option<unsafe extern "C" fn(Data)>, Data, usize,
            cl_uint, *const cl_mem, *mut Unknown, cl_uint, Events, NewEvent);
    }
    refuse! { all, CL_INVALID_OPERATION, "no device has clean-up kernels":
        clSetProgramReleaseCallback(Handle<Program>, Option<unsafe extern "C" fn(cl_program, Data)>,
            Data);
    }
    refuse! { all, CL_INVALID_OPERATION, "no device has cl_ext_device_fission":
        clCreateSubDevicesEXT(Unknown, *const cl_device_partition_property_ext, cl_uint,
            *mut cl_device_id, *mut cl_uint);
    }
}

fn graphics(all: &mut EntryPoints) {
    refuse! { all, CL_INVALID_CONTEXT, "no context shares objects with OpenGL":
        clCreateFromGLBuffer(Handle<Context>, cl_mem_flags, cl_GLuint) -> pointer;
        clCreateFromGLRenderbuffer(Handle<Context>, cl_mem_flags, cl_GLuint) -> pointer;
        clCreateFromGLTexture(Handle<Context>, cl_mem_flags, cl_GLenum, cl_GLint,
            cl_GLuint) -> pointer;
        clCreateFromGLTexture2D(Handle<Context>, cl_mem_flags, cl_GLenum, cl_GLint,
            cl_GLuint) -> pointer;
        clCreateFromGLTexture3D(Handle<Context>, cl_mem_flags, cl_GLenum, cl_GLint,
            cl_GLuint) -> pointer;
        clCreateEventFromGLsyncKHR(Handle<Context>, cl_GLsync) -> pointer;
        clEnqueueAcquireGLObjects(Handle<Queue>, cl_uint, *const cl_mem, cl_uint, Events, NewEvent);
        clEnqueueReleaseGLObjects(Handle<Queue>, cl_uint, *const cl_mem, cl_uint, Events, NewEvent);
    }
    refuse! { all, CL_INVALID_GL_OBJECT, "no memory object is shared with OpenGL":
        clGetGLObjectInfo(Unknown, *mut cl_gl_object_type, *mut cl_GLuint);
        clGetGLTextureInfo(Unknown, cl_gl_texture_info, usize, Data, *mut usize);
    }
    refuse! { all, CL_INVALID_OPERATION, "no device shares objects with OpenGL or EGL":
        clGetGLContextInfoKHR(*const cl_context_properties, cl_gl_context_info, usize, Data,
            *mut usize);
        clCreateFromEGLImageKHR(Handle<Context>, Data, Data, cl_mem_flags,
            *const cl_egl::cl_egl_image_properties_khr) -> pointer;
        clCreateEventFromEGLSyncKHR(Handle<Context>, Data, Data) -> pointer;
        clEnqueueAcquireEGLObjectsKHR(Handle<Queue>, cl_uint, *const cl_mem, cl_uint, Events,
            NewEvent);
        clEnqueueReleaseEGLObjectsKHR(Handle<Queue>, cl_uint, *const cl_mem, cl_uint, Events,
            NewEvent);
    }
}

/// There are none.
extern "C" fn clGetSupportedImageFormats(
    context: Handle<Context>,
    _: cl_mem_flags,
    image_type: cl_mem_object_type,
    room: cl_uint,
    formats: *mut cl_image_format,
    count: Out<cl_uint>,
) -> cl_int {
    call(context, || {
        context.get()?;
        require!(
            (CL_MEM_OBJECT_IMAGE2D..=CL_MEM_OBJECT_IMAGE1D_BUFFER).contains(&image_type),
            CL_INVALID_VALUE,
            "{image_type:#x} is no type of image"
        );
        require!(
            room > 0 || formats.is_null(),
            CL_INVALID_VALUE,
            "there is an array for formats, with room for none"
        );
        count.set_if_wanted(0);
        Ok(())
    })
}
