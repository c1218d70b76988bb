/* The functions through which the library calls Python. Each calls a method of its context, which is a
 * Callbacks object of slimwire/_ffi.py.
 *
 * Callbacks made by ctypes will not do. A signal handler can raise as a Python function starts, before any
 * `try`, and ctypes then drops the exception and returns an arbitrary status. Only C can catch it there. */
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>

#include <slimwire/core.h>

/* Python's stable ABI, which the interpreter exports. Declared here, so that a build needs no Python.h. */
typedef struct PyObject PyObject;
extern PyObject *PyExc_TimeoutError;
int PyGILState_Ensure(void);
void PyGILState_Release(int state);
unsigned long PyThread_get_thread_ident(void);
void Py_DecRef(PyObject *object);
PyObject *Py_VaBuildValue(const char *format, va_list values);
PyObject *PyObject_GetAttrString(PyObject *object, const char *name);
PyObject *PyObject_CallObject(PyObject *function, PyObject *arguments);
PyObject *PyObject_CallMethod(PyObject *object, const char *name, const char *format, ...);
long PyLong_AsLong(PyObject *number);
PyObject *PyUnicode_FromFormat(const char *format, ...);
const char *PyUnicode_AsUTF8AndSize(PyObject *text, void *size);
PyObject *PyErr_Occurred(void);
int PyErr_ExceptionMatches(PyObject *type);
void PyErr_Clear(void);
void PyErr_Fetch(PyObject **type, PyObject **error, PyObject **traceback);
void PyErr_NormalizeException(PyObject **type, PyObject **error, PyObject **traceback);
int PyException_SetTraceback(PyObject *error, PyObject *traceback);

SLW_API slw_status slw_python_send(void *context, const void *data, size_t size, int peer, int tag,
                                   void **transfer);
SLW_API slw_status slw_python_recv(void *context, void *data, size_t size, int peer, int tag,
                                   void **transfer);
SLW_API slw_status slw_python_wait(void *context, void *transfer, double seconds);
SLW_API slw_status slw_python_test(void *context, void *transfer, int *done);
SLW_API void slw_python_close(void *context, int failed);
SLW_API slw_status slw_python_step(void *context, size_t tokens, double *seconds);
SLW_API void slw_python_visit(void *context, const slw_report *report, double error_bound, int chosen);

/* Moves the current exception to the context's list `caught`, running no Python code. Returns its text, or
 * NULL with a further exception. */
static PyObject *keep_exception(PyObject *context, bool describes)
{
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback)
        PyException_SetTraceback(error, traceback);
    PyObject *caught = PyObject_GetAttrString(context, "caught");
    if (caught)
        Py_DecRef(
            PyObject_CallMethod(caught, "append", "((kOO))", PyThread_get_thread_ident(), context, error));
    PyErr_Clear();
    PyObject *name = describes ? PyObject_GetAttrString(type, "__name__") : NULL;
    PyObject *text = name ? PyUnicode_FromFormat("%S: %S", name, error) : NULL;
    Py_DecRef(name);
    Py_DecRef(caught);
    Py_DecRef(traceback);
    Py_DecRef(error);
    Py_DecRef(type);
    return text;
}

static slw_status fail(PyObject *context)
{
    slw_status status = PyErr_ExceptionMatches(PyExc_TimeoutError) ? SLW_ERR_TIMEOUT : SLW_ERR_TRANSPORT;
    PyObject *text = keep_exception(context, true);
    const char *message = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
    if (!message)
        keep_exception(context, false);
    slw_set_error(status, "%s", message ? message : "Python raised an exception");
    Py_DecRef(text);
    return status;
}

/* `format` is that of Py_BuildValue(), for a tuple. Unless `number` is NULL, the method returns an int. */
static slw_status call(PyObject *context, const char *name, long *number, const char *format, ...)
{
    int state = PyGILState_Ensure();
    va_list values;
    va_start(values, format);
    PyObject *arguments = Py_VaBuildValue(format, values);
    va_end(values);
    PyObject *method = arguments ? PyObject_GetAttrString(context, name) : NULL;
    PyObject *result = method ? PyObject_CallObject(method, arguments) : NULL;
    if (result && number)
        *number = PyLong_AsLong(result);
    slw_status status = PyErr_Occurred() ? fail(context) : SLW_OK;
    Py_DecRef(result);
    Py_DecRef(method);
    Py_DecRef(arguments);
    PyGILState_Release(state);
    return status;
}

static slw_status post(void *context, const char *name, const void *data, size_t size, int peer, int tag,
                       void **transfer)
{
    long number = 0;
    slw_status status = call(context, name, &number, "(kkii)", (uintptr_t)data, size, peer, tag);
    *transfer = (void *)(intptr_t)number; /* NOLINT(performance-no-int-to-ptr) */
    return status;
}

slw_status slw_python_send(void *context, const void *data, size_t size, int peer, int tag, void **transfer)
{
    return post(context, "send", data, size, peer, tag, transfer);
}

slw_status slw_python_recv(void *context, void *data, size_t size, int peer, int tag, void **transfer)
{
    return post(context, "recv", data, size, peer, tag, transfer);
}

slw_status slw_python_wait(void *context, void *transfer, double seconds)
{
    return call(context, "wait", NULL, "(kd)", (uintptr_t)transfer, seconds);
}

slw_status slw_python_test(void *context, void *transfer, int *done)
{
    long number = 0;
    slw_status status = call(context, "test", &number, "(k)", (uintptr_t)transfer);
    *done = number > 0;
    return status;
}

void slw_python_close(void *context, int failed)
{
    call(context, "close", NULL, "(i)", failed);
}

slw_status slw_python_step(void *context, size_t tokens, double *seconds)
{
    return call(context, "step", NULL, "(kk)", tokens, (uintptr_t)seconds);
}

void slw_python_visit(void *context, const slw_report *report, double error_bound, int chosen)
{
    call(context, "visit", NULL, "(kdi)", (uintptr_t)report, error_bound, chosen);
}
