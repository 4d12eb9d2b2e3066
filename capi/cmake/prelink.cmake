# Links Cargo's ARCHIVE into one OBJECT whose only global symbols are onednn_rs_*, using LD, NM and
# OBJCOPY. Otherwise a host's convolution could bind to our oneDNN, which has none, or our code to
# the internals of the host's.
cmake_minimum_required(VERSION 3.21)

function(run)
    execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

set(work "${OBJECT}.partial")

# Sets `result` to the names that NM lists with these options, other than the exports.
function(list_others result)
    execute_process(COMMAND "${NM}" ${ARGN} --format=posix "${work}"
        OUTPUT_VARIABLE table COMMAND_ERROR_IS_FATAL ANY)
    string(REGEX REPLACE " [^\n]*\n" ";" names "${table}")
    list(REMOVE_ITEM names "" ${exports})
    list(JOIN names "\n" names)
    set(${result} "${names}" PARENT_SCOPE)
endfunction()

# What stays global is what the header declares.
file(READ "${CMAKE_CURRENT_LIST_DIR}/../include/onednn_rs.h" header)
string(REGEX MATCHALL "\n[a-z][a-z0-9_ *]+\\(" exports "${header}")
list(FILTER exports EXCLUDE REGEX "^\n(static|typedef) ")
list(TRANSFORM exports REPLACE ".*[ *]([a-z0-9_]+)\\($" "\\1")
list(TRANSFORM exports PREPEND --require-defined= OUTPUT_VARIABLE roots)

# COMDAT groups are dissolved. A linker merges them by name even if their symbols are local, and
# would drop either our copy of an inline function or the host's.
run("${LD}" -r --force-group-allocation --gc-sections ${roots} -o "${work}" "${ARCHIVE}")
# Rust's standard library carries bitcode, on which a linker plugin from an older LLVM would abort.
run("${OBJCOPY}" --strip-debug --remove-section=.llvmbc --remove-section=.llvmcmd "${work}")

list_others(private --extern-only --defined-only)
list_others(imports --undefined-only)
file(WRITE "${OBJECT}.private" "${private}\n")
file(WRITE "${OBJECT}.imports" "${imports}\n")
# GCC makes the statics of inline functions "unique" symbols, which become local only once weak.
# The imports of discarded code must go, since they are no longer weak and libc may lack them.
run("${OBJCOPY}" "--weaken-symbols=${OBJECT}.private" "--strip-unneeded-symbols=${OBJECT}.imports"
    "${work}")
run("${OBJCOPY}" "--localize-symbols=${OBJECT}.private" "${work}")

list_others(leaked --extern-only --defined-only)
if(leaked)
    message(FATAL_ERROR "${OBJCOPY} left these symbols global; try a newer binutils:\n${leaked}")
endif()
file(RENAME "${work}" "${OBJECT}")
