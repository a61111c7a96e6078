package call

// A ccl.Buffer hides the Buffer in it, and this package cannot name that type. So package ccl leaves the way in here,
// for the packages of this module that compute on a caller's Go slices.
var unwrapper any // a func(ccl.Buffer) Buffer

// SetUnwrapper is for package ccl to call as it is initialised.
func SetUnwrapper[Public any](unwrap func(Public) Buffer) { unwrapper = unwrap }

// Unwrapper returns the function that SetUnwrapper was given. Public must be ccl.Buffer.
func Unwrapper[Public any]() func(Public) Buffer { return unwrapper.(func(Public) Buffer) }
